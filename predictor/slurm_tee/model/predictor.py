"""A model, which is a table of costs, and the prediction that it makes for a job."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from slurm_tee.errors import UserError
from slurm_tee.model.costs import Exposures, cost_model, platform_name, startup_exposures
from slurm_tee.model.features import Job, Platform, spelt
from slurm_tee.paths import service_dir

FORMAT = 1
PRIOR_FILE = Path(__file__).with_name("prior.json")
_NEEDS_TIME = ("page_loads", "syscalls", "io_bytes", "exits", "pause_exits")


class Cost(NamedTuple):
    low: float
    value: float
    high: float
    source: str  # a key of prior.json's sources, or "site"


Costs = dict[str, Cost]


class Prediction(NamedTuple):
    slowdown: float  # of the run itself; the start-up comes on top
    low: float
    high: float
    basis: str
    startup_seconds: float
    startup_high: float
    extrapolating: bool
    notes: tuple[str, ...]

    def total_seconds(self, native_seconds: float) -> float:
        return self.startup_seconds + self.slowdown * native_seconds

    def as_json(self, native_seconds: float | None) -> dict[str, Any]:
        total = native_seconds and self.total_seconds(native_seconds)
        return self._asdict() | {"total_seconds": total}


def total(costs: Costs, exposures: Exposures) -> tuple[float, float, float]:
    """The low, likely and high sums."""
    low = value = high = 0.0
    for term, exposure in exposures.items():
        cost = costs[term]
        low += cost.low * exposure.low
        value += cost.value * exposure.value
        high += cost.high * exposure.high
    return low, value, high


def site_file(folder: Path | None = None) -> Path:
    return (folder or service_dir()) / "model.json"


def _read_costs(stored: dict[str, dict[str, Any]]) -> Costs:
    costs = {term: Cost(**cost) for term, cost in stored.items()}
    for term, cost in costs.items():
        if not 0 <= cost.low <= cost.value <= cost.high < 1e9 or (term == "base" and not cost.low):
            raise ValueError(f"the cost {term} is out of range")
    return costs


def _gaps(platform: Platform, job: Job) -> list[str]:
    """What the prediction had to do without."""
    uses = cost_model(platform).features
    if "exits" in uses and platform.numa != "interleave":
        uses = ("numa_nodes", *uses)
    missing = [f for f in uses if getattr(job if hasattr(job, f) else platform, f) is None]
    notes = (
        [f"Unknown, so the interval is wider: {', '.join(map(spelt, missing))}."] if missing else []
    )
    if "epc_mib" in missing:
        notes.append("A first-generation EPC is assumed; recent servers have gigabytes.")
    if job.native_seconds is None:
        notes += [
            f"{name} is unused without the native time."
            for name in _NEEDS_TIME
            if name in uses and name not in missing
        ]
    return notes


@dataclass(frozen=True, eq=False)
class Model:
    families: dict[str, Costs]
    # By family and feature, the least and the most that the measurements behind the costs had.
    seen: dict[str, dict[str, list[float]]]
    # By platform name, the costs that the site's own runs have moved.
    site: dict[str, Costs] = field(default_factory=dict)

    @classmethod
    def prior(cls) -> Self:
        stored = json.loads(PRIOR_FILE.read_bytes())
        return cls({name: _read_costs(c) for name, c in stored["costs"].items()}, stored["seen"])

    @classmethod
    def load(cls, file: Path | None = None) -> Self:
        """The prior under the site's file. Only a file that was asked for by name must exist."""
        prior, path = cls.prior(), file or site_file()
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise UserError(f"{path} is from a later release; upgrade, or remove it")
            site = {name: _read_costs(costs) for name, costs in stored["costs"].items()}
        except (FileNotFoundError, PermissionError):
            if file:
                raise
            return prior
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is damaged ({error}); remove it and fit again") from None
        return cls(prior.families, prior.seen, site)

    def dump(self) -> bytes:
        """The site's part, which holds nothing about any user or job."""
        costs = {name: {t: c._asdict() for t, c in row.items()} for name, row in self.site.items()}
        return json.dumps({"format": FORMAT, "costs": costs}, indent=2).encode() + b"\n"

    def costs(self, platform: Platform) -> Costs:
        prior = self.families[cost_model(platform).family]
        learnt = self.site.get(platform_name(platform))
        return prior | learnt if learnt else prior

    def predict(self, platform: Platform, job: Job) -> Prediction:
        costs = self.costs(platform)
        exposures = cost_model(platform).exposures(platform, job)
        low, value, high = total(costs, exposures)
        _, startup, startup_high = total(costs, startup_exposures(job.mem_mib))
        shares = {term: costs[term].value * e.value / value for term, e in exposures.items()}
        learnt = sum(share for term, share in shares.items() if costs[term].source == "site") > 0.5
        doubts = [
            f"The cost of {term} is assumed, not measured."
            for term, share in shares.items()
            if share > 0.1 and costs[term].source == "assumed"
        ]
        if not learnt:
            doubts += self._unseen(platform, job, value)
        notes = (*doubts, *_gaps(platform, job))
        basis = "site" if learnt else "prior"
        return Prediction(value, low, high, basis, startup, startup_high, bool(doubts), notes)

    def _unseen(self, platform: Platform, job: Job, slowdown: float) -> list[str]:
        family = cost_model(platform).family
        notes = []
        for name, (least, most) in self.seen.get(family, {}).items():
            value = getattr(job, name, None) or getattr(platform, name, None)
            value = slowdown if name == "slowdown" else value
            if value and not least / 2 <= value <= most * 2:
                measured = f"{least:,g} to {most:,g}" if least < most else f"{most:,g}"
                notes.append(f"{spelt(name)} is far from the measured {measured}.")
        if family == "sev" and platform.protection != "sev":
            notes.append(f"The figures were measured on plain SEV, not on {platform.protection}.")
        if family == "sev" and platform.numa == "mirror":
            notes.append("No run with mirrored NUMA nodes has been measured.")
        return notes


def error(predicted: float, actual: float) -> float:
    """The factor by which a prediction is off, in either direction."""
    return math.exp(abs(math.log(predicted / actual)))
