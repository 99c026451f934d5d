"""Reads the release from a program of ours without running it. See guest/channel/release.h."""

import re
from pathlib import Path
from typing import NamedTuple

from slurm_tee.config.machine import Version

_STAMP = re.compile(rb"slurm-tee release (\S+) protocol ([0-9]+)(?: for Slurm (0x[0-9a-f]+))?")


class Stamp(NamedTuple):
    release: str
    protocol: int
    slurm: Version | None


def stamp_of(file: Path) -> Stamp | None:
    try:
        match = _STAMP.search(file.read_bytes())
    except OSError:
        return None
    if not match:
        return None
    slurm = tuple(int(match[3], 16).to_bytes(3, "big")) if match[3] else None
    return Stamp(match[1].decode(), int(match[2]), slurm)
