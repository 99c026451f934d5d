"""Writes the filter's tables, and works out again only what has changed."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path

from slurm_tee.cluster import accounting
from slurm_tee.cluster.snapshot import Snapshot
from slurm_tee.config import Site
from slurm_tee.model.costs import cost_model
from slurm_tee.model.features import NUMA_POLICIES, Platform
from slurm_tee.model.history import Workload
from slurm_tee.model.learner import Learner
from slurm_tee.model.site import platform_of
from slurm_tee.placement import table, waits
from slurm_tee.publish import publish

# The waits are trusted for this many refreshes, and at least for a minute.
_REFRESHES_VALID = 6


def _with_numa_policies(platform: Platform) -> list[Platform]:
    policies = NUMA_POLICIES if cost_model(platform).family == "sev" else [platform.numa]
    return [dataclasses.replace(platform, numa=policy) for policy in policies]


class Publisher:
    def __init__(self, folder: Path, learner: Learner) -> None:
        self._folder = folder
        self._learner = learner
        self._inputs: object = None
        self._revision: int | None = None
        self._limits: accounting.Limits | None = None
        self._priors: list[str] = []
        self._lines: dict[object, tuple[int, bytes]] = {}

    def publish(self, site: Site, snapshot: Snapshot | None, memory: Mapping[str, int]) -> None:
        """Without a snapshot the table is born stale, so it gives slowdowns but no waits."""
        now = time.time()
        pools = waits.pools(snapshot, now) if snapshot else {}
        platforms = {name: platform_of(site, name) for name in [*site.partitions, *pools]}
        distinct = {
            table.label(p): p for own in platforms.values() for p in _with_numa_policies(own)
        }
        if (inputs := (self._learner.model, distinct)) != self._inputs:
            self._priors = [
                line for p in distinct.values() for line in table.prior_lines(inputs[0], p)
            ]
            self._inputs, self._revision, self._lines = inputs, None, {}
        expires = now + max(60, _REFRESHES_VALID * site.placement["refresh"]) if snapshot else 0
        content = table.placement(platforms, pools, self._priors, memory, expires)
        publish(self._folder / "placement", content, durable=False)
        if (revision := self._learner.revision) != self._revision:
            self._publish_workloads(distinct)
            self._revision = revision

    def publish_limits(self, limits: accounting.Limits) -> None:
        if limits != self._limits:
            publish(self._folder / "limits", accounting.as_file(limits), private=True)
            self._limits = limits

    def _line(self, workload: Workload, platforms: dict[str, Platform]) -> tuple[int, bytes]:
        predict = self._learner.predict_workload
        # Few jobs choose a NUMA policy, and the figure for a job's size serves until one has run.
        known = {
            name: predict(workload, p)
            for name, p in platforms.items()
            if name != "none" and (p.numa == "interleave" or workload.runs_on(p))
        }
        size = workload.cpus, workload.mem_mib
        return table.workload_line(
            workload.uid, workload.name, *size, workload.native_seconds, known
        )

    def _publish_workloads(self, platforms: dict[str, Platform]) -> None:
        versions = {(w.key, w.revision): w for w in self._learner.workloads()}
        self._lines = {
            version: self._lines.get(version) or self._line(workload, platforms)
            for version, workload in versions.items()
        }
        content = table.workloads(self._lines.values())
        publish(self._folder / "workloads", content, durable=False, private=True)
