"""The page that Prometheus scrapes."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import prometheus_client
from fastapi import Response
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from slurm_tee.service.app import Service


class Refusals(Collector):
    """The submit filter makes no network call, so it leaves its totals in a file."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "stee_submit_refusals", "Jobs that the submit filter refused.", labels=["reason"]
        )
        with contextlib.suppress(OSError):
            totals = re.findall(rb"^([a-z_]+) ([0-9]{1,18})$", self._file.read_bytes(), re.M)
            for reason, count in dict(totals).items():
                family.add_metric([reason.decode()], int(count))
        yield family


def install(service: Service) -> None:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.ProcessCollector(registry=service.registry)
    service.registry.register(Refusals(service.state_dir / "refusals"))

    @service.app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Totals in Prometheus's text format. They name no user and no job."""
        text = prometheus_client.generate_latest(service.registry)
        return Response(text, media_type="text/plain; version=0.0.4")
