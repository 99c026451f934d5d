"""Estimates a slowdown from a protected run alone, for jobs that may never run natively."""

import bisect
import itertools
import math

from slurm_tee.model.costs import cost_model
from slurm_tee.model.features import Job, Platform
from slurm_tee.model.predictor import Model, total

# How far, in logarithms, the cost of one event is from the model's.
_COST_DOUBT = 0.35
# Each candidate for overhead / useful time, evenly spaced in logarithms from 0.001 to 150.
_FIRST, _STEP, _CANDIDATES = math.log(0.001), 0.2, 61
_LOG_SHARES = [-math.log1p(math.exp(-_FIRST - _STEP * i)) for i in range(_CANDIDATES)]
_QUANTILES = (0.05, 0.5, 0.95)


def _overhead_ratios(share: float) -> list[float]:
    """The low, likely and high overhead / useful time, given the share that events explain.

    share / (1 - share) would do if costs were exact. But at a 50-fold slowdown the share is 0.98,
    and an error of 3% in a cost would make it negative. So weigh every candidate instead.
    """
    if share < 0.004:
        return [share * math.exp(z * _COST_DOUBT) for z in (-1.645, 0, 1.645)]
    seen = math.log(share)
    misfits = [((seen - candidate) / _COST_DOUBT) ** 2 / 2 for candidate in _LOG_SHARES]
    best = min(misfits)
    sums = [0.0, *itertools.accumulate(math.exp(best - misfit) for misfit in misfits)]
    ratios = []
    for quantile in _QUANTILES:
        cell = bisect.bisect(sums, quantile * sums[-1]) - 1
        within = (quantile * sums[-1] - sums[cell]) / (sums[cell + 1] - sums[cell])
        ratios.append(math.exp(_FIRST + _STEP * (cell + within - 0.5)))
    return ratios


def estimate(model: Model, platform: Platform, run: Job) -> tuple[float, float, float] | None:
    """The low, likely and high slowdown. `run.native_seconds` is the protected run's own time."""
    exposures = cost_model(platform).exposures(platform, run)
    counted = {term: exposure for term, exposure in exposures.items() if exposure.counted}
    if not counted:
        return None
    costs = model.costs(platform)
    rest = total(costs, {term: e for term, e in exposures.items() if not e.counted})
    ratios = _overhead_ratios(total(costs, counted)[1])
    low, value, high = (base * (1 + ratio) for base, ratio in zip(rest, ratios, strict=True))
    return low, value, high
