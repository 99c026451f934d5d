"""The cluster at one moment, and the spellings of Slurm that both readers meet."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_OUT_OF_SERVICE = re.compile(r"down|drain|fail|maint|future|not_responding|inval", re.IGNORECASE)
# Held, dependent and throttled jobs are in nobody's way.
_WAITS_FOR_NODES = re.compile(r"(None|Resources|Priority)$|Nodes required")


class Node(NamedTuple):
    name: str
    partitions: frozenset[str]
    cpus: int
    mib: int
    gres: dict[str, int]
    in_service: bool


class Job(NamedTuple):
    """A job that runs, or that waits for nothing but nodes."""

    partitions: tuple[str, ...]
    nodes: tuple[str, ...]  # empty while it waits
    cpus: int  # on all its nodes, as is mib
    mib: int
    gres: dict[str, int]  # on each node
    started: float | None
    limit: int | None  # seconds
    priority: int
    copies: int  # the waiting tasks of an array are one Job
    admin_comment: str
    node_count: int = 1  # that it has, or asks for


class Snapshot(NamedTuple):
    nodes: list[Node]
    jobs: list[Job]


def in_service(state: str) -> bool:
    return not _OUT_OF_SERVICE.search(re.sub(r"(?i)power\w*", "", state))


def is_active(state: str, reason: str) -> bool:
    if state == "PENDING":
        return _WAITS_FOR_NODES.match(reason) is not None
    return state in ("RUNNING", "CONFIGURING")


def tee_gres(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Ours, from names such as gres/tee_asid:milan. The types of one GRES are added up."""
    totals: Counter[str] = Counter()
    for name, count in counts:
        if match := re.search(r"\btee_\w+", name):
            totals[match[0]] += count
    return dict(totals)


def array_size(tasks: str) -> int:
    """Of a list such as 1-9:2,12%4."""
    ranges = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks.partition("%")[0])
    return (
        sum((int(last or first) - int(first)) // int(step or 1) + 1 for first, last, step in ranges)
        or 1
    )


def host_patterns(hostlist: str) -> list[str]:
    """Splits a list at the commas outside brackets."""
    return re.findall(r"(?:[^,\[]|\[[^]]*\])+", hostlist)


def host_names(hostlist: str) -> tuple[str, ...]:
    """Expands a list such as amd[01-03,07],intel1."""
    names: list[str] = []
    for pattern in host_patterns(hostlist):
        if not (match := re.fullmatch(r"([^\[]*)\[([^]]*)\](.*)", pattern)):
            names.append(pattern)
            continue
        endings = host_names(match[3]) or ("",)
        for span in match[2].split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                names += (f"{match[1]}{number:0{len(first)}}{ending}" for ending in endings)
    return tuple(names)
