"""What protection a job had, what it cost, and what to change."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from slurm_tee.observation import Enclave, Observation, Protection, Record
from slurm_tee.report.advice import advise
from slurm_tee.report.figures import numa_imbalance


class NodeReport(Record):
    protection: Protection | Literal["emulated"] | None = Field(
        description="What the job really had. Null if it was refused, and so never ran."
    )
    startup_seconds: float | None
    numa_imbalance: float | None
    advice: list[str]
    observation: Observation


class Report(Record):
    format: Literal[1] = 1
    nodes: list[NodeReport]


def of_last_run(newest_first: Sequence[Observation]) -> Report:
    """Leaves out earlier restarts, and earlier jobs that had the same id."""
    last = newest_first[0].job
    by_node = {
        o.job.node: o
        for o in reversed(newest_first)
        if (o.job.cluster, o.job.uid, o.job.restart) == (last.cluster, last.uid, last.restart)
        and o.job.ended_at >= min(last.started_at, last.ended_at)
    }
    return Report(nodes=[_of_node(by_node[node]) for node in sorted(by_node)])


def _all_for_production(enclave: Enclave) -> bool:
    created, debug = enclave.created, enclave.debug
    return bool(created and created.value and debug and not debug.value)


def _given(observation: Observation) -> Protection | Literal["emulated"] | None:
    if observation.outcome == "refused":
        return None
    if observation.platform.emulated:
        return "emulated"
    if observation.enclave and not _all_for_production(observation.enclave):
        return "none"
    return observation.platform.protection


def _of_node(observation: Observation) -> NodeReport:
    return NodeReport(
        protection=_given(observation),
        startup_seconds=observation.guest.startup_seconds if observation.guest else None,
        numa_imbalance=numa_imbalance(observation.guest),
        advice=advise(observation),
        observation=observation,
    )
