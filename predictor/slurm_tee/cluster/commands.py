"""Reads the cluster through sinfo and squeue."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from slurm_tee import paths, units
from slurm_tee.cluster import snapshot
from slurm_tee.cluster.snapshot import Job, Node, Snapshot
from slurm_tee.errors import UserError

_SUFFIXES = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def output(argv: list[str], env: dict[str, str] | None = None, seconds: int = 60) -> str:
    """Runs one of Slurm's commands: the build's, since a service's PATH may lack it."""
    if env is None:
        # The caller's own defaults would narrow the output.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SINFO_", "SQUEUE_"))}
    places = [f"{paths.SLURM_PREFIX}/bin", *os.get_exec_path(), "/usr/local/bin"]
    try:
        done = subprocess.run(
            argv,
            executable=shutil.which(argv[0], path=":".join(places)),
            env=env | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{argv[0]} got no answer in {seconds} s") from None
    except OSError as error:
        raise UserError(f"{argv[0]} failed: {error}") from None
    if done.returncode:
        raise UserError(f"{argv[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _rows(command: list[str], fields: list[str]) -> Iterator[list[str]]:
    """Only the last field may be free text. What follows a line break in it is skipped."""
    columns = ",".join(f"{field}:|" for field in fields).removesuffix("|")
    argv = [*command, "--all", "--noheader", "--noconvert", f"--Format={columns}"]
    for line in output(argv).split("\n"):
        if len(row := line.split("|", len(fields) - 1)) == len(fields):
            yield row


def _gres(text: str) -> dict[str, int]:
    found = re.findall(r"\b(tee_\w+)(?::[^:,=(]+)*[:=](\d+)([KMG]?)\b", text)
    return snapshot.tee_gres((name, int(n) * _SUFFIXES[suffix]) for name, n, suffix in found)


def _nodes() -> list[Node]:
    nodes: dict[str, Node] = {}
    fields = ["NodeList", "PartitionName", "CPUs", "Memory", "StateComplete", "Gres"]
    for name, partition, cpus, mib, state, gres in _rows(["sinfo", "--Node"], fields):
        partitions = (nodes[name].partitions if name in nodes else frozenset()) | {partition}
        up = snapshot.in_service(state)
        nodes[name] = Node(name, partitions, int(cpus), int(mib), _gres(gres), up)
    return list(nodes.values())


def _jobs() -> Iterator[Job]:
    fields = ["State", "Reason", "Partition", "NodeList", "NumCPUs", "tres-alloc", "tres-per-node"]
    fields += ["StartTime", "TimeLimit", "PriorityLong", "ArrayTaskID", "admin_comment"]
    for state, reason, *row in _rows(["squeue"], fields):
        if not snapshot.is_active(state, reason):
            continue
        partitions, nodes, cpus, tres, gres, start, limit, priority, tasks, comment = row
        waits, memory = state == "PENDING", re.search(r"\bmem=([^,]+)", tres)
        spread = re.search(r"\bnode=(\d+)", tres)
        yield Job(
            partitions=tuple(partitions.split(",")),
            nodes=() if waits else snapshot.host_names(nodes),
            cpus=int(cpus),
            mib=round(units.mebibytes(memory[1], "mem")) if memory else 0,
            gres=_gres(gres),
            started=None if waits else int(start),
            limit=int(units.seconds(limit, "time")) if limit[0].isdigit() else None,
            priority=int(priority),
            copies=snapshot.array_size(tasks),
            admin_comment="" if comment == "(null)" else comment,
            node_count=int(spread[1]) if spread else 1,
        )


def read() -> Snapshot:
    return Snapshot(_nodes(), list(_jobs()))
