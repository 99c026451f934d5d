"""Totals over the observations that arrive. No label names a user or a job."""

import itertools
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram

from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.observation import Guest, Observation, Outcome
from slurm_tee.report.figures import numa_imbalance

_PLATFORM = ["protection", "emulated"]


class JobMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, [*_PLATFORM, *labels], registry=registry)

        def histogram(name: str, about: str, *buckets: float) -> Histogram:
            return Histogram(name, about, _PLATFORM, registry=registry, buckets=buckets)

        self._jobs = counter("stee_jobs", "Runs of jobs, once for each node.", "outcome")
        self._boot = histogram(
            "stee_guest_boot_seconds", "Time to boot a guest.", 1, 2, 3, 5, 10, 20, 30, 60, 120, 300
        )
        self._phases = counter("stee_guest_boot_phase_seconds", "Time spent booting.", "phase")
        self._exits = counter("stee_kvm_exits", "KVM exits of guests that have ended.")
        self._reasons = counter("stee_kvm_exits_by_reason", "KVM exits, where traced.", "reason")
        self._faults = counter("stee_epc_faults", "EPC faults of jobs that have ended.", "source")
        self._debug = counter("stee_debug_enclaves", "Enclaves that the host could read.")
        self._imbalance = histogram(
            "stee_numa_imbalance_ratio",
            "How far an interleaved guest's fullest NUMA node is above an even share.",
            *(0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 3.0),
        )
        of_kind: dict[str, list[Counter | Histogram]] = {
            "sev": [self._boot, self._exits, self._imbalance],
            "sgx": [self._debug],
        }
        # Prometheus misses the first rise of a series that it never saw at 0.
        for platform in itertools.product(PROTECTIONS, ["false", "true"]):
            for outcome in get_args(Outcome):
                self._jobs.labels(*platform, outcome)
            for metric in of_kind.get(PROTECTIONS[platform[0]].kind, []):
                metric.labels(*platform)

    def count(self, observation: Observation) -> None:
        platform = (observation.platform.protection, str(observation.platform.emulated).lower())
        self._jobs.labels(*platform, observation.outcome).inc()
        if observation.guest:
            self._count_guest(observation.guest, platform)
        if observation.enclave and (faults := observation.enclave.epc_faults):
            self._faults.labels(*platform, faults.source).inc(faults.value)
        if observation.enclave and (debug := observation.enclave.debug):
            self._debug.labels(*platform).inc(debug.value)

    def _count_guest(self, guest: Guest, platform: tuple[str, str]) -> None:
        if guest.startup_seconds is not None:
            self._boot.labels(*platform).observe(guest.startup_seconds)
        if guest.boot_seconds:
            for phase, seconds in guest.boot_seconds.value.items():
                self._phases.labels(*platform, phase).inc(seconds)
        if guest.exits:
            self._exits.labels(*platform).inc(guest.exits.value)
        if guest.exit_reasons:
            for reason, exits in guest.exit_reasons.value.items():
                self._reasons.labels(*platform, reason).inc(exits)
        if (imbalance := numa_imbalance(guest)) is not None:
            self._imbalance.labels(*platform).observe(imbalance)
