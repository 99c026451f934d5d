"""Fits the prior to published runs, and moves it towards a site's own."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_predict

from slurm_tee.model import paper
from slurm_tee.model.costs import Exposures, cost_model, platform_name, startup_exposures
from slurm_tee.model.features import Platform, Run, Start
from slurm_tee.model.predictor import PRIOR_FILE, Cost, Costs, Model
from slurm_tee.model.regressors import Array, CostRegressor, second_degree

# With a slope of 0.5 at the median, one voice moves a cost by 13% at most. See CostRegressor.
_SITE_STIFFNESS = 4.0
_FOLDS = 5
_TAIL = 0.05
# Mostly, runs agree and a few are far off, which suits a median. But memory alone leaves the cost
# of paging scattered over a factor of twenty, and least squares finds that centre better.
_SMOOTHING = {"spill": 2.0}
# In the order of fitting: each on the runs that no later one touches.
_PUBLISHED_TERMS = {"sgx": ("base", "spill", "page_load"), "sev": ("base", "remote_memory")}


class _Table(NamedTuple):
    terms: list[str]
    exposures: Array  # by row, term, and low, likely or high
    y: Array

    @classmethod
    def of(cls, terms: list[str], rows: Iterable[Exposures], y: Sequence[float]) -> "_Table":
        exposures = np.zeros((len(y), len(terms), 3))
        for index, row in enumerate(rows):
            exposures[index] = [row[term][:3] if term in row else (0, 0, 0) for term in terms]
        return cls(terms, exposures, np.array(y, dtype=float))

    @classmethod
    def of_runs(cls, costs: Costs, runs: Sequence[Run]) -> "_Table":
        terms = [term for term in costs if term not in startup_exposures(1)]
        rows = (cost_model(run.platform).exposures(run.platform, run.job) for run in runs)
        return cls.of(terms, rows, [run.slowdown for run in runs])

    def costs(self, costs: Costs) -> Array:
        return np.array([costs[term][:3] for term in self.terms], dtype=float)


def _cost(low: float, value: float, high: float, source: str) -> Cost:
    low, value, high = (float(f"{x:.4g}") for x in (low, value, high))
    return Cost(min(low, value), value, max(high, value), source)


def _fit_term(table: _Table, costs: Costs, term: str) -> Cost:
    start, index = table.costs(costs), table.terms.index(term)
    stiffness = np.where(np.arange(len(start)) == index, 0, np.inf)

    def at(edge: int, quantile: float, rounding: float) -> float:
        regressor = CostRegressor(start[:, edge], stiffness, quantile, rounding)
        return float(regressor.fit(table.exposures[:, :, edge], table.y).coef_[index])

    value, count = at(1, 0.5, _SMOOTHING.get(term, 0.02)), len(table.y)
    if count < 3:
        low, _, high = start[index] * value / start[index, 1]
        return _cost(min(low, start[index, 0]), value, max(high, start[index, 2]), "akram")
    # A new run falls beyond the k-th of n with probability k / (n + 1), not k / n.
    tail = (max(1, math.floor(_TAIL * (count + 1))) - 0.5) / count
    # Even the extremes of a handful of runs would miss too many.
    margin = 1 + 2 / count if count < 10 else 1
    return _cost(at(0, tail, 0.001) / margin, value, at(2, 1 - tail, 0.001) * margin, "akram")


def fit_prior(runs: Sequence[Run]) -> Model:
    """The prior as these runs alone would make it. No fitted figure of the shipped one is used."""
    families = dict(Model.prior().families)
    seen = {}
    for family, terms in _PUBLISHED_TERMS.items():
        unfitted = families["sgx-large-epc"] | {"remote_memory": Cost(1, 1, 1, "assumed")}
        costs = families[family] = families[family] | {term: unfitted[term] for term in terms}
        own = [run for run in runs if cost_model(run.platform).family == family]
        if not own:
            continue
        table = _Table.of_runs(costs, own)
        touched = table.exposures[:, [table.terms.index(term) for term in terms], 1] > 0
        for order, term in enumerate(terms):
            rows = touched[:, order] & ~touched[:, order + 1 :].any(axis=1)
            if rows.any():
                part = table._replace(exposures=table.exposures[rows], y=table.y[rows])
                costs[term] = _fit_term(part, costs, term)
        seen[family] = _ranges(own)
    return Model(families, seen)


def _ranges(runs: Sequence[Run]) -> dict[str, list[float]]:
    columns = {
        "mem_mib": [run.job.mem_mib for run in runs],
        "cpus": [run.job.cpus or 0 for run in runs],
        "numa_nodes": [run.platform.numa_nodes or 0 for run in runs],
        "epc_mib": [run.platform.epc_mib or 0 for run in runs],
        "slowdown": [run.slowdown for run in runs],
    }
    return {
        name: [round(min(values), 1), round(max(values), 1)]
        for name, values in columns.items()
        if all(values)
    }


def _fit_paper(runs: Sequence[Run]) -> dict[str, Any]:
    X = np.array([paper.inputs(run.job) for run in runs])
    y = np.array([run.slowdown for run in runs])
    groups = [run.workload for run in runs]
    held_out = cross_val_predict(second_degree(), X, y, groups=groups, cv=LeaveOneGroupOut())
    low, high = np.quantile(y / np.maximum(held_out, 1), [_TAIL, 1 - _TAIL], method="weibull")
    line = second_degree().fit(X, y)[-1]
    return {
        "coefficients": [float(f"{c:.6g}") for c in (line.intercept_, *line.coef_)],
        "low": round(min(low, 1), 3),
        "high": round(max(high, 1), 3),
        "most_gib": round(X[:, 0].max(), 2),
        "most_seconds": round(X[:, 1].max(), 2),
    }


def prior_document(runs: Sequence[Run]) -> dict[str, Any]:
    """The content of prior.json."""
    model = fit_prior(runs)
    tables = defaultdict(list)
    for run in runs:
        if run.job.page_loads is None:
            tables[paper.table_name(run.platform)].append(run)
    return {
        "sources": json.loads(PRIOR_FILE.read_bytes())["sources"],
        "costs": {f: {t: c._asdict() for t, c in row.items()} for f, row in model.families.items()},
        "seen": model.seen,
        "paper": {name: _fit_paper(own) for name, own in sorted(tables.items())},
    }


class Verdict(NamedTuple):
    """The errors are geometric means over voices, and None where too few can be held out."""

    platform: str
    subject: str
    runs: int
    voices: int
    current_error: float | None
    refit_error: float | None
    adopted: bool

    def describe(self) -> str:
        head = f"{self.platform} {self.subject}, {self.runs} runs from {self.voices} sources"
        if self.refit_error is None:
            return f"{head}: too few to hold any out"
        outcome = "adopted" if self.adopted else "not adopted"
        return f"{head}: error {self.current_error:.3f}, refit {self.refit_error:.3f}, {outcome}"


def _refit_table(
    table: _Table, voices: Sequence[str], prior: Costs, current: Costs
) -> tuple[int, float | None, float | None, Costs]:
    """The voices, the errors of `current` and of a refit, and the refit if it is the better."""
    _, voice, sizes = np.unique(voices, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return len(sizes), None, None, {}
    weight, X, y, start = 1 / sizes[voice], table.exposures[:, :, 1], table.y, table.costs(prior)
    # A cost moves only if it explains about as much as one voice's runs.
    shares = X * start[:, 1] / (X @ start[:, 1])[:, None]
    stiffness = np.where(weight @ shares >= 0.5, _SITE_STIFFNESS, np.inf)
    if np.isinf(stiffness).all():
        return len(sizes), None, None, {}
    regressor = CostRegressor(start[:, 1], stiffness)
    folds = GroupKFold(min(_FOLDS, len(sizes)))
    held_out = cross_val_predict(
        regressor, X, y, groups=voice, cv=folds, params={"sample_weight": weight}
    )
    before, after = (
        math.exp(np.average(np.abs(np.log(y / predicted)), weights=weight))
        for predicted in (X @ table.costs(current)[:, 1], held_out)
    )
    if after >= before:
        return len(sizes), before, after, {}
    value = regressor.fit(X, y, weight).coef_
    start *= (value / start[:, 1])[:, None]
    low, high = (
        CostRegressor(start[:, edge], stiffness, quantile, 0.005)
        .fit(table.exposures[:, :, edge], y, weight)
        .coef_
        for edge, quantile in ((0, _TAIL), (2, 1 - _TAIL))
    )
    costs = {
        term: _cost(low[i], value[i], high[i], "site") if stiffness[i] < np.inf else prior[term]
        for i, term in enumerate(table.terms)
    }
    return len(sizes), before, after, costs


def refit(
    model: Model, runs: Iterable[Run], starts: Iterable[Start] = ()
) -> tuple[Model, list[Verdict]]:
    """Fits each platform afresh from the prior. The same model comes back if no fit beats it."""
    evidence: dict[str, tuple[Platform, list[Run], list[Start]]] = {}

    def entry(platform: Platform) -> tuple[Platform, list[Run], list[Start]]:
        return evidence.setdefault(platform_name(platform), (platform, [], []))

    for run in runs:
        entry(run.platform)[1].append(run)
    for start in starts:
        entry(start.platform)[2].append(start)

    site, verdicts = dict(model.site), []
    for name, (platform, own_runs, own_starts) in sorted(evidence.items()):
        prior = model.families[cost_model(platform).family]
        boots = (startup_exposures(start.mem_mib) for start in own_starts)
        subjects = {
            "slowdown": (_Table.of_runs(prior, own_runs), [run.workload for run in own_runs]),
            "start-up": (
                _Table.of(list(startup_exposures(1)), boots, [s.seconds for s in own_starts]),
                [start.voice for start in own_starts],
            ),
        }
        for subject, (table, voices) in subjects.items():
            if not voices or any(prior[term].source == "definition" for term in table.terms):
                continue
            count, before, after, costs = _refit_table(table, voices, prior, model.costs(platform))
            verdicts.append(Verdict(name, subject, len(voices), count, before, after, bool(costs)))
            if costs:
                merged = site.get(name, {}) | costs
                site[name] = {term: c for term, c in merged.items() if c.source == "site"}
    return (model if site == model.site else dataclasses.replace(model, site=site)), verdicts
