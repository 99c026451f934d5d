"""Reads slurm.conf, and the files beside it that share its syntax.

The files are read, not the controller: a TEE partition has to be applied before Slurm opens it,
and a node's health must not depend on the controller's.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_tee import paths

_MAX_DEPTH = 16
_CONFIGLESS = "/run/slurm/conf/slurm.conf"


class SlurmConf(NamedTuple):
    partitions: list[str]
    memory: dict[str, int]  # DefMemPerCPU and its like, under the names that Lua uses


class Line(NamedTuple):
    file: Path
    number: int  # where it starts, if it is continued
    pairs: dict[str, str]  # the keys are in lower case

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def _usual_files() -> list[str]:
    return ["/etc/slurm/slurm.conf", f"{paths.SLURM_PREFIX}/etc/slurm.conf", _CONFIGLESS]


def default_file() -> str:
    usual = _usual_files()
    return os.environ.get("SLURM_CONF") or next(filter(os.path.exists, usual), usual[0])


def default_help() -> str:
    return f"default: $SLURM_CONF, or else the first that exists of {', '.join(_usual_files())}"


def _joined(file: Path) -> Iterator[tuple[int, str]]:
    start, text = 0, ""
    for number, raw in enumerate([*file.read_text(errors="replace").split("\n"), ""], 1):
        line = re.sub(r"(?<!\\)#.*", "", raw).rstrip()
        start, text = start or number, text + line.removesuffix("\\")
        if not line.endswith("\\"):
            yield start, text
            start, text = 0, ""


def lines(file: Path) -> list[Line]:
    """Those that set something, with included files in their places."""
    found: list[Line] = []

    def add(file: Path, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise OSError(f"{file} includes itself")
        for number, text in _joined(file):
            if include := re.match(r"\s*include\s+(\S+)", text, re.IGNORECASE):
                names = (line.pairs["clustername"] for line in found if "clustername" in line.pairs)
                add(file.parent / include[1].replace("%c", next(names, "").lower()), depth + 1)
            elif pairs := re.findall(r'(\w+)\s*=\s*"?([^\s"]*)', text):
                found.append(Line(file, number, {key.lower(): value for key, value in pairs}))

    add(file, 0)
    return found


def read(file: str) -> SlurmConf:
    partitions = []
    found: dict[str, str] = {}
    for line in lines(Path(file)):
        if "partitionname" not in line.pairs:
            found.update(line.pairs)
        elif line.pairs["partitionname"].upper() != "DEFAULT":
            partitions.append(line.pairs["partitionname"])
    memory = {
        f"{kind}_mem_per_{unit}": int(value)
        for kind in ("def", "max")
        for unit in ("cpu", "node")
        if (value := found.get(f"{kind}memper{unit}", "")).isdecimal()
    }
    return SlurmConf(partitions, memory)
