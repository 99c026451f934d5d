"""Exports what each node says of its spool."""

import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Path
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slurm_tee.service.app import Service
from slurm_tee.service.auth import require_node
from slurm_tee.service.spool import SpoolStatus

_FIELDS = [
    ("backlog", GaugeMetricFamily, "backlog_observations", "Observations waiting on the node."),
    ("limit", GaugeMetricFamily, "limit_observations", "How many the spool may hold."),
    ("dropped", CounterMetricFamily, "dropped_observations", "Observations that found no room."),
    ("corrupt", GaugeMetricFamily, "corrupt_files", "Files that were set aside."),
    ("time", GaugeMetricFamily, "contact_timestamp_seconds", "When the node last reported."),
]


class Spools(Collector):
    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, float]] = {}

    def collect(self) -> Iterator[Metric]:
        for field, kind, name, about in _FIELDS:
            family = kind(f"stee_spool_{name}", about, labels=["node"])
            for node, status in self.nodes.copy().items():
                family.add_metric([node], status[field])
            yield family


def install(service: Service) -> None:
    spools = Spools()
    service.registry.register(spools)

    @service.app.put("/v1/nodes/{node}/spool", dependencies=[Depends(require_node)])
    async def report_spool(node: Annotated[str, Path(max_length=255)], status: SpoolStatus) -> None:
        """Each node sends this at least once a minute."""
        spools.nodes[node] = {**status.model_dump(), "time": time.time()}
