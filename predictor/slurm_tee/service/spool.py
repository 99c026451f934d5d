"""A node's spool: the epilog adds one file a job, and we remove each once the service has it."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import Field, ValidationError

from slurm_tee.errors import UserError
from slurm_tee.observation import MAX_OBSERVATION_BYTES, Count, Observation, Record
from slurm_tee.service.causes import causes
from slurm_tee.service.client import Client

log = logging.getLogger(__name__)

# So many of the largest observations still fit in one request.
BATCH_SIZE = 250


class SpoolStatus(Record):
    backlog: Count
    limit: Annotated[Count, Field(gt=0)]
    dropped: Count = Field(description="Observations for which the spool had no room, ever.")
    corrupt: Count = Field(description="Files that are set aside now.")


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def waiting(self) -> list[Path]:
        return [self._folder / name for name in _names(self._folder) if name.endswith(".json")]

    def status(self, limit: int) -> SpoolStatus:
        # The epilog counts by making this file a byte longer, which works on a full disk too.
        dropped = self._folder / "dropped"
        return SpoolStatus(
            backlog=len(self.waiting()),
            limit=limit,
            dropped=dropped.stat().st_size if dropped.exists() else 0,
            corrupt=len(_names(self._folder / "corrupt")),
        )

    def forward(self, settings: Mapping[str, Any], node: str, limit: int) -> None:
        """Sends all that is waiting. A file that can't be read now holds no other up."""
        unread: list[str] = []
        with contextlib.closing(Client(settings)) as client:
            # First, so that the service has proved itself before it sees any job.
            self._send_status(client, node, limit)
            sound = self._sound_files(unread)
            while batch := dict(itertools.islice(sound, BATCH_SIZE)):
                client.request("POST", "/v1/observations", b"[%b]" % b",".join(batch.values()))
                for path in batch:
                    path.unlink(missing_ok=True)
            self._send_status(client, node, limit)
        if unread:
            raise UserError(f"cannot read {unread[0]}; it stays in the spool for the next try")

    def _send_status(self, client: Client, node: str, limit: int) -> None:
        target = f"/v1/nodes/{quote(node, safe='')}/spool"
        client.request("PUT", target, self.status(limit).model_dump_json().encode())

    def _sound_files(self, unread: list[str]) -> Iterator[tuple[Path, bytes]]:
        for path in self.waiting():
            try:
                with path.open("rb") as file:
                    text = file.read(MAX_OBSERVATION_BYTES + 1)
                if len(text) > MAX_OBSERVATION_BYTES:
                    raise ValueError(f"it is larger than {MAX_OBSERVATION_BYTES} bytes")
                Observation.model_validate_json(text)
            except FileNotFoundError:
                pass
            except ValidationError as error:
                self._set_aside(path, causes(error.errors()))
            except (ValueError, IsADirectoryError) as error:
                self._set_aside(path, str(error))
            except OSError as error:
                unread.append(f"{path} ({error.strerror})")
            else:
                yield path, text

    def _set_aside(self, path: Path, cause: str) -> None:
        corrupt = self._folder / "corrupt"
        corrupt.mkdir(exist_ok=True)
        path.rename(corrupt / path.name)
        log.warning("moved %s to %s: %s", path.name, corrupt, cause)


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
