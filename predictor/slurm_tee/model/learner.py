"""Turns observations into workloads' histories, and those into a better model."""

import functools
import heapq
import sys
import threading
from collections.abc import Iterable, Iterator
from statistics import median
from typing import TYPE_CHECKING

from slurm_tee.model.costs import platform_name
from slurm_tee.model.features import MIB, FieldError, Job, Platform, Run, Start, check_range
from slurm_tee.model.history import Past, Workload, is_generic, size_class
from slurm_tee.model.predictor import Model, Prediction
from slurm_tee.observation import Enclave, Guest, Measured, Observation, Profile

if TYPE_CHECKING:
    from slurm_tee.model.fitting import Verdict

MAX_WORKLOADS = 100_000
# Below this, a ratio of run times says more about the shell's start than about a platform.
_SHORTEST_TO_FIT = 1.0
_SHORTEST = 0.01
_PAGE = 4096

_shared_platform = functools.lru_cache(1024)(Platform)


def _value[T](measured: Measured[T] | None) -> T | None:
    return measured.value if measured else None


def _epc_faults(observation: Observation) -> tuple[int | None, bool]:
    """The count, and whether it is exact."""
    faults = (observation.enclave or Enclave()).epc_faults
    if faults is None or faults.source != "minor_faults":
        return _value(faults), faults is not None and faults.source == "kprobe"
    # Every page faults once when it is first touched, paging or no paging.
    return max(0, faults.value - (_value(observation.usage.peak_memory_bytes) or 0) // _PAGE), False


def _platform(observation: Observation) -> Platform:
    seen = observation.platform
    epc = seen.epc_bytes / MIB if seen.protection == "sgx" and seen.epc_bytes else None
    policy = observation.guest and observation.guest.numa_policy
    return _shared_platform(
        seen.protection, epc, seen.numa_nodes or None, policy or "interleave", seen.emulated
    )


def _past(observation: Observation) -> Past | None:
    usage, guest = observation.usage, observation.guest or Guest()
    profile, platform = observation.profile or Profile(), _platform(observation)
    seconds = (_value(usage.run_seconds) or 0) - (_value(profile.overhead_seconds) or 0)
    if seconds < _SHORTEST:
        return None
    # An enclave's pages are not counted as resident.
    peak = None if platform.protection == "sgx" else _value(usage.peak_memory_bytes)
    if peak:
        check_range("mem_mib", peak / MIB)
    moved = [count.value for count in (usage.read_bytes, usage.written_bytes) if count]
    reasons, cpu_model = _value(guest.exit_reasons), observation.platform.cpu_model
    loads = _value(profile.page_loads) or {}
    return Past(
        platform,
        cpu_model and sys.intern(cpu_model),
        seconds,
        guest.startup_seconds or None,
        peak / MIB if peak else None,
        _value(usage.syscalls),
        sum(moved) if moved else None,
        _value(guest.exits),
        None if reasons is None else reasons.get("pause", 0),
        *_epc_faults(observation),
        tuple((int(size) / MIB, count) for size, count in loads.items()),
    )


class Learner:
    """Holds a bounded digest of the observations, in the order given. Safe between threads."""

    def __init__(self, model: Model, capacity: int = MAX_WORKLOADS) -> None:
        self.model = model
        self.revision = 0
        self._capacity = capacity
        self._count = 0
        # By user, with the least recently run first.
        self._workloads: dict[int, dict[tuple[str, int, int], Workload]] = {}
        self._starts: dict[tuple[int, str, int], Start] = {}
        self._lock = threading.Lock()

    def observe(self, observation: Observation) -> tuple[Workload, Past] | None:
        """Returns the workload as it was before, and the run, if there was such a workload."""
        job = observation.job
        if observation.outcome != "completed" or not job.cpus or not job.memory_bytes:
            return None
        try:
            mem_mib = Job(job.memory_bytes / MIB, job.cpus).mem_mib
            run = _past(observation)
        except FieldError:
            return None
        if run is None:
            return None
        with self._lock:
            self.revision += 1
            if run.startup_seconds:
                start = Start(f"uid {job.uid}", run.platform, mem_mib, run.startup_seconds)
                self._starts[job.uid, platform_name(run.platform), size_class(mem_mib)] = start
            # A node knows only its own share of a job that spans several.
            if (job.nodes or 1) > 1 or (job.workload == job.name and is_generic(job.name)):
                return None
            own = self._workloads.setdefault(job.uid, {})
            key = (job.workload, job.cpus, size_class(mem_mib))
            before = own.pop(key, None)
            runs = before.runs_with(run) if before else (run,)
            own[key] = Workload(
                job.uid, job.workload, job.cpus, mem_mib, self.revision, runs, self.model
            )
            self._count += before is None
            if self._count > self._capacity:
                self._forget(1 + self._capacity // 20)
        return (before, run) if before else None

    def _forget(self, count: int) -> None:
        """Takes from whoever has the most, so that one user can't push out the others."""
        largest = [(-len(own), uid) for uid, own in self._workloads.items()]
        heapq.heapify(largest)
        for _ in range(count):
            size, uid = largest[0]
            own = self._workloads[uid]
            del own[next(iter(own))]
            heapq.heapreplace(largest, (size + 1, uid))
        self._count -= count

    def workloads(self) -> list[Workload]:
        with self._lock:
            return [workload for own in self._workloads.values() for workload in own.values()]

    def predict_workload(self, workload: Workload, platform: Platform) -> Prediction:
        return workload.predict(self.model, platform)

    def pairs(self) -> Iterator[Run]:
        """Each workload's latest protected run on each platform, over its native time."""
        for workload in self.workloads():
            latest = {run.platform: run for run in workload.runs if not run.native}
            for platform, run in latest.items():
                natives = workload.partners(run)
                if not natives or (native := median(natives)) < _SHORTEST_TO_FIT:
                    continue
                voice, machine = f"uid {workload.uid}", run.cpu_model or ""
                try:
                    for job in workload.pair_features(run, native):
                        yield Run(voice, machine, platform, job, run.seconds / native)
                except FieldError:
                    continue

    def refit(self, imported: Iterable[Run] = ()) -> list["Verdict"]:
        with self._lock:
            starts = list(self._starts.values())
        runs = [*imported, *self.pairs()]
        if not runs and not starts:
            return []
        from slurm_tee.model.fitting import refit

        model, verdicts = refit(self.model, runs, starts)
        with self._lock:
            self.revision += model is not self.model
            self.model = model
        return verdicts
