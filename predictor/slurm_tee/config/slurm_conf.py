"""What tee.conf must agree with in slurm.conf.

The file is read, not the controller: a TEE partition has to be applied before Slurm opens it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MAX_DEPTH = 16


class SlurmConf(NamedTuple):
    partitions: list[str]
    memory: dict[str, int]  # DefMemPerCPU and its like, under the names that Lua uses


def default_file() -> str:
    return os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf"


def _lines(file: Path, found: dict[str, str], depth: int = 0) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        raise OSError(f"{file} includes itself")
    text = re.sub(r"(?<!\\)#.*", "", file.read_text(errors="replace"))
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        if include := re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE):
            name = include[1].replace("%c", found.get("clustername", "").lower())
            yield from _lines(file.parent / name, found, depth + 1)
        else:
            yield line


def read(file: str) -> SlurmConf:
    partitions = []
    found: dict[str, str] = {}
    for line in _lines(Path(file), found):
        pairs = {key.lower(): value for key, value in re.findall(r'(\w+)\s*=\s*"?([^\s"]*)', line)}
        if "partitionname" not in pairs:
            found.update(pairs)
        elif pairs["partitionname"].upper() != "DEFAULT":
            partitions.append(pairs["partitionname"])
    memory = {
        f"{kind}_mem_per_{unit}": int(value)
        for kind in ("def", "max")
        for unit in ("cpu", "node")
        if (value := found.get(f"{kind}memper{unit}", "")).isdecimal()
    }
    return SlurmConf(partitions, memory)
