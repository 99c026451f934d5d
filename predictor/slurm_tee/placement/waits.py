"""When each partition will have room, if the queue runs as expected.

A partition is one pool, and a job takes the largest of its shares of CPUs, memory and GRES.
Waiting jobs start in order of priority. Backfill and the gaps between nodes are left out.
"""

import heapq
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from slurm_tee.cluster.snapshot import Job, Node, Snapshot

UNKNOWN_SECONDS = 3600
_MAX_STEPS = 32
# Past this many tasks, each step of the simulation stands for several tasks of an array.
_MAX_COPIES = 1000
_ROUNDING = 1e-9


class Pool(NamedTuple):
    """A partition. The totals are of its nodes in service."""

    cpus: int
    mib: int
    gres: dict[str, int]
    shapes: list[tuple[int, int]]  # CPUs and MiB of each kind of node, most memory first
    free: list[tuple[float, float]]  # from this time on, this share is free

    def share(self, job: Job, part: float = 1) -> float:
        shares = [job.cpus / self.cpus, job.mib / self.mib]
        for name, count in job.gres.items():
            if self.gres.get(name):
                shares.append(count * job.node_count / self.gres[name])
        return min(1, max(shares) * part)


def _expected_seconds(job: Job) -> float:
    """The filter's figure, where it left one."""
    noted = re.search(r"slurm-tee\([^)]*\brun=(\d+(?:\.\d+)?)", job.admin_comment)
    seconds = float(noted[1]) if noted else job.limit or UNKNOWN_SECONDS
    return min(seconds, job.limit or seconds)


def _expected_end(job: Job, started: float, now: float) -> float:
    end = started + _expected_seconds(job)
    if end >= now:
        return end
    # The later a job is, the longer it is likely to go on.
    end = now + (now - end)
    return max(now, min(end, started + job.limit)) if job.limit else end


def _free(
    ends: list[tuple[float, float]], waiting: list[tuple[float, float]], now: float
) -> list[tuple[float, float]]:
    """From the running jobs' ends and shares, and the waiting jobs' seconds and shares."""
    heapq.heapify(ends)
    clock, free = now, 1 - sum(share for _, share in ends)
    for seconds, share in waiting:
        while ends and free + _ROUNDING < share:
            clock, freed = heapq.heappop(ends)
            free += freed
        free -= share
        heapq.heappush(ends, (clock + seconds, share))
    steps = [(clock if clock > now else 0, max(0, free))]
    ends.sort()
    for index, (end, share) in enumerate(ends, 1):
        free += share
        # The first few ends matter most, since most jobs are small.
        if index == len(ends) or free >= steps[-1][1] + min(steps[-1][1], 1 / _MAX_STEPS):
            steps.append((end, max(0, free)))
    return steps


def _pool(nodes: list[Node]) -> Pool:
    up = [node for node in nodes if node.in_service]
    gres: Counter[str] = Counter()
    for node in up:
        gres.update(node.gres)
    shapes = sorted({(node.cpus, node.mib) for node in nodes}, key=lambda shape: shape[::-1])
    return Pool(sum(n.cpus for n in up), sum(n.mib for n in up), dict(gres), shapes[::-1], [])


def pools(snapshot: Snapshot, now: float) -> dict[str, Pool]:
    members: defaultdict[str, list[Node]] = defaultdict(list)
    for node in snapshot.nodes:
        for name in node.partitions:
            members[name].append(node)
    found = {name: _pool(nodes) for name, nodes in members.items()}
    open_pools = {name: pool for name, pool in found.items() if pool.cpus and pool.mib}
    partitions_of = {node.name: node.partitions for node in snapshot.nodes if node.in_service}

    ends: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    waiting: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for job in sorted(snapshot.jobs, key=lambda job: -job.priority):
        if job.started is not None:
            # A running job is in the way of every partition that shares its nodes.
            end = _expected_end(job, job.started, now)
            held = Counter(name for node in job.nodes for name in partitions_of.get(node, ()))
            for name in held.keys() & open_pools:
                ends[name].append((end, found[name].share(job, held[name] / len(job.nodes))))
            continue
        copies = min(job.copies, _MAX_COPIES)
        seconds = _expected_seconds(job) * job.copies / copies / len(job.partitions)
        for name in open_pools.keys() & job.partitions:
            waiting[name] += [(seconds, found[name].share(job))] * copies
    for name, pool in open_pools.items():
        pool.free.extend(_free(ends[name], waiting[name], now))
    return found
