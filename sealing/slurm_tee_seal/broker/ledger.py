"""The broker's records, which outlast it: the runs that were used, and every decision."""

import json
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from slurm_tee_seal.files import FORMAT

_TAKE_RUN = """
    INSERT INTO runs VALUES (:manifest, 1)
    ON CONFLICT (manifest) DO UPDATE SET used = used + 1 WHERE used < :allowed
    RETURNING used
"""


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._database = folder / "runs.sqlite"
        self.log = folder / "decisions.jsonl"
        with closing(sqlite3.connect(self._database)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS runs (manifest TEXT PRIMARY KEY, used INT)"
            )
            database.execute(f"PRAGMA user_version = {FORMAT}")

    def take_run(self, manifest: str, allowed: int) -> int | None:
        """The run's number, or None if they are used up."""
        with closing(sqlite3.connect(self._database, timeout=60)) as database, database:
            rows = database.execute(
                _TAKE_RUN, {"manifest": manifest, "allowed": allowed}
            ).fetchall()
        return rows[0][0] if rows else None

    def note(self, decision: dict[str, object]) -> None:
        """On disk before the answer is sent, so a key that can't be logged is not released."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        with self.log.open("a") as log:
            log.write(json.dumps({"format": FORMAT, "time": time} | decision) + "\n")
            log.flush()
            if decision["granted"]:
                os.fsync(log.fileno())
