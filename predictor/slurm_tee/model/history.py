"""One user's recent runs of one workload at one size, and what they predict."""

import math
import re
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from slurm_tee.model import counters
from slurm_tee.model.costs import cost_model, platform_name
from slurm_tee.model.features import FieldError, Job, Platform
from slurm_tee.model.predictor import Model, Prediction

RUNS_KEPT = 8  # on each platform
_SIMILAR = 1.5
_Z = 1.645  # standard deviations to either end of a 90% interval
# Run-to-run noise, in logarithms, before a workload has shown its own, and that guess's weight.
_NOISE, _NOISE_WEIGHT = 0.06, 2
_GENERIC = re.compile(
    r"(?:(?:my|s|ba|z|c|tc|k|da)?(?:wrap|sh|job|run|batch|alloc|script|submit|slurm|test|main"
    r"|interactive|stdin|untitled|tmp|start|launch|python|rscript|r|julia|matlab|java|perl|env"
    r"|time|mpirun|mpiexec|apptainer|singularity|stee|null|file)|[-_. ()0-9])*"
)


def is_generic(name: str) -> bool:
    """Whether a name, such as wrap or run_job2.sh, says nothing about what the job does."""
    return len(name) <= 24 and _GENERIC.fullmatch(name.lower()) is not None


def size_class(mem_mib: float) -> int:
    return round(math.log2(mem_mib))


def _similar(a: float | None, b: float | None) -> bool:
    return not a or not b or 1 / _SIMILAR <= a / b <= _SIMILAR


class Past(NamedTuple):
    """A run that completed."""

    platform: Platform
    cpu_model: str | None
    seconds: float
    startup_seconds: float | None = None
    peak_mib: float | None = None
    syscalls: int | None = None
    io_bytes: int | None = None
    exits: int | None = None
    pause_exits: int | None = None
    epc_faults: int | None = None
    faults_are_exact: bool = False
    page_loads: tuple[tuple[float, int], ...] = ()  # of a profiled run, by EPC size in MiB

    @property
    def native(self) -> bool:
        return self.platform.protection == "none"


class Workload(NamedTuple):
    uid: int
    name: str
    cpus: int
    mem_mib: float  # what the latest run asked for
    revision: int
    runs: tuple[Past, ...]  # oldest first
    model: Model  # the one in use at the latest run

    @property
    def key(self) -> tuple[int, str, int, int]:
        return self.uid, self.name, self.cpus, size_class(self.mem_mib)

    @property
    def native_seconds(self) -> float:
        """Measured, or else inferred from the latest protected run."""
        if measured := [run.seconds for run in self.runs if run.native]:
            return median(measured)
        latest = self.runs[-1]
        return latest.seconds / self.predict(self.model, latest.platform).slowdown

    def runs_with(self, run: Past) -> tuple[Past, ...]:
        name = platform_name(run.platform)
        alike = [old for old in self.runs if platform_name(old.platform) == name]
        dropped = alike[0] if len(alike) >= RUNS_KEPT else None
        return (*(old for old in self.runs if old is not dropped), run)

    def runs_on(self, platform: Platform) -> list[Past]:
        name = platform_name(platform)
        return [
            run
            for run in self.runs
            if platform_name(run.platform) == name
            and run.platform.numa == platform.numa
            and _similar(run.platform.epc_mib, platform.epc_mib)
        ]

    def partners(self, run: Past) -> list[float]:
        """The times of the native runs that a protected run may be compared with."""
        return [
            other.seconds
            for other in self.runs
            if other.native
            and other.cpu_model is not None
            and other.cpu_model == run.cpu_model
            # Small jobs' peaks are mostly shells and cache, which differ in a guest.
            and _similar(*(peak and peak + 256 for peak in (other.peak_mib, run.peak_mib)))
        ]

    def features(self, platform: Platform) -> Job:
        """What the native runs have shown, with a profiled one preferred."""
        peaks = [run.peak_mib for run in self.runs if run.peak_mib]
        job = Job(max(peaks, default=self.mem_mib), self.cpus)
        natives = [run for run in reversed(self.runs) if run.native]
        if not natives:
            return job
        run = max(natives, key=lambda run: (bool(run.page_loads), run.syscalls is not None))
        sizes = [row for row in run.page_loads if _similar(row[0], platform.epc_mib)]
        nearest = min(sizes, key=lambda row: abs(row[0] - (platform.epc_mib or 0)), default=None)
        loads = nearest[1] if nearest else None
        try:
            return Job(job.mem_mib, job.cpus, run.seconds, run.syscalls, loads, run.io_bytes)
        except FieldError:
            return job

    def counted(self, run: Past, seconds: float) -> Job | None:
        """A protected run's counters, spread over that time. None if they are absurd."""
        counts = (run.syscalls, run.epc_faults, run.io_bytes, run.exits, run.pause_exits)
        try:
            return Job(self.features(run.platform).mem_mib, self.cpus, seconds, *counts)
        except FieldError:
            return None

    def predict(self, model: Model, platform: Platform) -> Prediction:
        guess = model.predict(platform, self.features(platform))
        runs = self.runs_on(platform) if cost_model(platform).family != "none" else []
        if starts := [run.startup_seconds for run in runs if run.startup_seconds]:
            high = max(starts) * (1 + 1 / len(starts))
            guess = guess._replace(startup_seconds=median(starts), startup_high=high)
        if pairs := [(run.seconds, times) for run in runs if (times := self.partners(run))]:
            return _from_pairs(guess, pairs)
        if estimates := list(self._estimates(model, runs[-3:])):
            # Counts have little noise, so runs that differ mean a new input. The latest leads.
            lows, values, highs = zip(*estimates, strict=True)
            note = "Estimated from the counters of protected runs, with no native run to compare."
            return guess._replace(
                slowdown=values[-1], low=min(lows), high=max(highs), basis="counters", notes=(note,)
            )
        return guess

    def _estimates(self, model: Model, runs: list[Past]) -> Iterator[tuple[float, float, float]]:
        for run in runs:
            job = self.counted(run, run.seconds)
            if job and (estimate := counters.estimate(model, run.platform, job)):
                yield estimate

    def pair_features(self, run: Past, native_seconds: float) -> Iterator[Job]:
        """What a pair teaches: the cost of what is known beforehand, and of each counted event."""
        yield self.features(run.platform)
        exact = run if run.faults_are_exact else run._replace(epc_faults=None)
        if (exact.epc_faults is not None or exact.exits is not None) and (
            job := self.counted(exact, native_seconds)
        ):
            yield job


def _scatter(logs: list[float]) -> float:
    centre = sum(logs) / len(logs)
    return sum((x - centre) ** 2 for x in logs)


def _from_pairs(guess: Prediction, pairs: list[tuple[float, list[float]]]) -> Prediction:
    """Weighs the measured ratios against the guess, in logarithms, each by its precision."""
    ratios = [math.log(seconds / median(natives)) for seconds, natives in pairs]
    natives = [math.log(seconds) for seconds in pairs[-1][1]]
    freedom = _NOISE_WEIGHT + len(ratios) + len(natives) - 2
    noise = (_NOISE_WEIGHT * _NOISE**2 + _scatter(ratios) + _scatter(natives)) / freedom
    doubt = noise * (1 / len(ratios) + 1 / len(natives))
    surprise = median(ratios) - math.log(guess.slowdown)
    # Some workloads are far outside the guess's interval, so a big surprise discredits the guess.
    spread = max((math.log(guess.high / guess.low) / 2 / _Z) ** 2, surprise**2 - doubt)
    trust = spread / (spread + doubt)
    value = guess.slowdown * math.exp(trust * surprise)
    # A surprise seen only once or twice may be a changed input.
    reach = math.exp(_Z * math.sqrt(trust * doubt + noise + (surprise / 2 / len(ratios) ** 3) ** 2))
    return guess._replace(
        slowdown=value,
        low=value / reach,
        high=value * reach,
        basis="history",
        extrapolating=False,
        notes=(f"From {len(ratios)} protected and {len(natives)} native runs.",),
    )
