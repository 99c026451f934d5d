"""Measurements from CSV files, and the file that keeps them for later fits."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_tee import units
from slurm_tee.errors import UserError
from slurm_tee.model import published
from slurm_tee.model.features import Job, Platform, Run
from slurm_tee.model.inputs import INPUTS, REQUIRED, features
from slurm_tee.model.tables import Row, read_table
from slurm_tee.publish import publish

FORMAT = 1
_NEEDED = ("workload", *REQUIRED, "native_time", "tee_time")
_COLUMNS = ("machine", *_NEEDED, *INPUTS)
_NUMERIC = "|".join([published.TIMES, "tee_time", *(n for n, i in INPUTS.items() if i.parse)])


class Measurements(NamedTuple):
    """Published runs are from other machines, so they test the prior and never train a site."""

    published: list[Run]
    site: list[Run]

    def joined(self, other: "Measurements") -> "Measurements":
        """A run that is in both counts once, so that a second import changes nothing."""
        return Measurements(*(list(dict.fromkeys(a + b)) for a, b in zip(self, other, strict=True)))


def _site_runs(file: Path, rows: list[Row]) -> Iterator[Run]:
    if missing := [name for name in _NEEDED if name not in rows[0].cells]:
        raise UserError(f"{file} lacks the columns {', '.join(missing)}")
    if unknown := [name for name in rows[0].cells if name and name not in _COLUMNS]:
        print(f"stee: {file}: ignoring the columns {', '.join(unknown)}", file=sys.stderr)
    for row in rows:
        if not any(map(row.text, _COLUMNS)):
            continue
        native, protected = (row.need(name, units.seconds) for name in ("native_time", "tee_time"))
        if not row.text("workload"):
            raise UserError(f"{row.place}: workload is empty")
        given = {
            name: row.read(name, entry.parse) if entry.parse else row.text(name) or None
            for name, entry in INPUTS.items()
        }
        with row.blame():
            platform, job = features(given)
            yield Run(row.text("workload"), row.text("machine"), platform, job, protected / native)


def read(sources: Sequence[Path]) -> Measurements:
    """Each source is a CSV file or a folder of them."""
    found = Measurements([], [])
    for source in sources:
        for file in published.files_in(source) if source.is_dir() else [source]:
            if file.name == published.SIZES_FILE:
                continue
            rows = read_table(file, (*published.KEYS, "workload"), _NUMERIC)
            if not rows:
                raise UserError(f"{file} has a header but no runs")
            if "workload" in rows[0].cells:
                found.site.extend(_site_runs(file, rows))
            else:
                found.published.extend(published.runs_of(file, rows))
    return found


def _file(folder: Path) -> Path:
    return folder / "imported.json"


def load(folder: Path) -> Measurements:
    try:
        stored = json.loads(_file(folder).read_bytes())
        if stored["format"] != FORMAT:
            raise UserError(f"{_file(folder)} is from a later release; upgrade")
        return Measurements(
            *(
                [
                    Run(**run | {"platform": Platform(**run["platform"]), "job": Job(**run["job"])})
                    for run in stored[kind]
                ]
                for kind in Measurements._fields
            )
        )
    except FileNotFoundError:
        return Measurements([], [])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{_file(folder)} is damaged ({error}); import with --replace") from None


def save(folder: Path, measurements: Measurements) -> None:
    kinds = {k: [dataclasses.asdict(run) for run in v] for k, v in measurements._asdict().items()}
    publish(_file(folder), json.dumps({"format": FORMAT} | kinds).encode(), private=True)
