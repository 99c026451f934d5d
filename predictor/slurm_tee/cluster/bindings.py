"""Reads the cluster through pyslurm, which builds only against its own Slurm release."""

from typing import Any

# Releases before 23.2.1 lack these, and the ImportError then selects Slurm's commands.
from pyslurm import Jobs, Nodes, RPCError  # type: ignore[import-not-found]

from slurm_tee.cluster import snapshot
from slurm_tee.cluster.snapshot import Job, Node, Snapshot
from slurm_tee.errors import UserError


def _node(node: Any) -> Node:
    return Node(
        name=node.name,
        partitions=frozenset(node.partitions),
        cpus=node.total_cpus,
        mib=node.real_memory,
        gres=snapshot.tee_gres(node.configured_gres.items()),
        in_service=snapshot.in_service(node.state),
    )


def _job(job: Any) -> Job:
    waits = job.state == "PENDING"
    return Job(
        partitions=tuple(job.partition.split(",")),
        nodes=() if waits else snapshot.host_names(job.allocated_nodes),
        cpus=job.cpus,
        mib=job.memory or 0,
        gres=snapshot.tee_gres(job.gres_per_node.items()),
        started=None if waits else job.start_time,
        limit=job.time_limit * 60 if isinstance(job.time_limit, int) else None,
        priority=job.priority,
        copies=snapshot.array_size(job.array_tasks_waiting or ""),
        admin_comment=job.admin_comment or "",
        node_count=job.num_nodes or 1,
    )


def read() -> Snapshot:
    try:
        nodes, jobs = Nodes.load().values(), Jobs.load().values()
    except RPCError as error:
        raise UserError(f"Slurm's controller can't be asked: {error}") from None
    return Snapshot(
        [_node(node) for node in nodes if node.partitions],
        [_job(job) for job in jobs if snapshot.is_active(job.state, job.state_reason)],
    )
