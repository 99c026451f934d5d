"""Keeps the submit filter's tables current, and exports how full the TEE nodes are."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from slurm_tee import cluster
from slurm_tee.cluster import accounting
from slurm_tee.cluster.snapshot import Snapshot
from slurm_tee.config import Site, applied, slurm_conf
from slurm_tee.paths import present
from slurm_tee.placement.publisher import Publisher
from slurm_tee.service.parts.predictions import learner_of

if TYPE_CHECKING:
    from slurm_tee.service.app import Service

_LIMITS_SECONDS = 300
# GRES, the gauges of its total and of its use, their subject, and the size of one.
_GAUGES = [
    ("tee_asid", "stee_key_slots", "stee_key_slots_used", "SEV key slots", 1),
    ("tee_epc", "stee_epc_bytes", "stee_epc_used_bytes", "Enclave page cache", 1 << 20),
]


class Placing(Collector):
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._site: Site | None = None
        self._due = self._limits_due = -math.inf
        self._snapshot: Snapshot | None = None
        self._published: float | None = None

    def refresh(self) -> None:
        if not present(applied.folder() / "site.json"):
            return
        site = applied.load_applied()
        if site == self._site and time.monotonic() < self._due:
            return
        self._site, self._due = site, time.monotonic() + site.placement["refresh"]
        try:
            memory = slurm_conf.read(slurm_conf.default_file()).memory
        except OSError:
            memory = site.memory
        snapshot = None
        try:
            snapshot = cluster.read()
        finally:
            self._snapshot = snapshot
            self._publisher.publish(site, snapshot, memory)
        self._published = time.time()

    def refresh_limits(self) -> None:
        """Apart from the queue, so that a slow accounting database holds nothing else up."""
        if self._snapshot and time.monotonic() >= self._limits_due:
            self._limits_due = time.monotonic() + _LIMITS_SECONDS
            self._publisher.publish_limits(accounting.read())

    def collect(self) -> Iterator[GaugeMetricFamily]:
        about = "When the filter's table was last published with the state of the queue."
        yield GaugeMetricFamily("stee_table_published_timestamp_seconds", about, self._published)
        nodes, jobs = self._snapshot or Snapshot([], [])
        for gres, total_name, used_name, subject, unit in _GAUGES:
            total = GaugeMetricFamily(
                total_name, f"{subject} that Slurm can give.", labels=["node"]
            )
            used = GaugeMetricFamily(used_name, f"{subject} reserved by jobs.", labels=["node"])
            reserved: Counter[str] = Counter()
            for job in jobs:
                if gres in job.gres:
                    reserved.update(dict.fromkeys(job.nodes, job.gres[gres]))
            for node in nodes:
                if gres in node.gres:
                    total.add_metric([node.name], node.gres[gres] * unit)
                    used.add_metric([node.name], reserved[node.name] * unit)
            yield from (total, used)


def install(service: "Service") -> None:
    placing = Placing(Publisher(service.state_dir, learner_of(service)))
    service.registry.register(placing)
    service.every(1, "publish", placing.refresh)
    service.every(1, "limits", placing.refresh_limits)
