"""Held-out error and interval coverage, beside the baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from slurm_tee.model import paper
from slurm_tee.model.costs import cost_model, platform_name
from slurm_tee.model.features import Run
from slurm_tee.model.fitting import fit_prior, refit
from slurm_tee.model.predictor import Model
from slurm_tee.model.regressors import Array, second_degree

# Up to this many groups, each is held out alone.
_MOST_FOLDS = 20
OURS = "cost model"


class Case(NamedTuple):
    name: str
    held_out: str
    actual: Array
    predicted: dict[str, Array]  # by model
    low: Array
    high: Array

    def covered(self) -> int:
        return int(((self.low <= self.actual) & (self.actual <= self.high)).sum())

    def summary(self) -> dict[str, Any]:
        return {
            "case": self.name,
            "held_out": self.held_out,
            "runs": len(self.actual),
            "coverage": self.covered() / len(self.actual),
            "errors": {name: _errors(p, self.actual) for name, p in self.predicted.items()},
        }


def _errors(predicted: Array, actual: Array) -> dict[str, float]:
    errors = np.maximum(predicted / actual, actual / predicted)
    return {
        "median": float(np.median(errors)),
        "geometric_mean": float(np.exp(np.log(errors).mean())),
        "p90": float(np.quantile(errors, 0.9)),
        "worst": float(errors.max()),
    }


def _case_name(run: Run) -> str:
    name = platform_name(run.platform)
    if cost_model(run.platform).family == "sev":
        return f"{name}, {'not ' if run.platform.numa == 'local' else ''}interleaved"
    if run.platform.protection == "sgx":
        return f"{name}, {'memory and time' if run.job.page_loads is None else 'page loads'}"
    return name


def _hold_out(
    name: str, own: list[Run], runs: Sequence[Run], by: str, fit: Callable[[list[Run]], Model]
) -> Case | None:
    groups = [getattr(run, by) for run in own]
    if len(set(groups)) < 2:
        return None
    actual = np.array([run.slowdown for run in own])
    ours, baseline, constant = np.zeros((len(own), 3)), np.zeros(len(own)), np.zeros(len(own))
    X = np.array([paper.inputs(run.job) if run.job.native_seconds else (0, 0) for run in own])
    for train, test in GroupKFold(min(_MOST_FOLDS, len(set(groups)))).split(X, groups=groups):
        hidden = {groups[index] for index in test}
        model = fit([run for run in runs if getattr(run, by) not in hidden])
        ours[test] = [model.predict(own[i].platform, own[i].job)[:3] for i in test]
        baseline[test] = second_degree().fit(X[train], actual[train]).predict(X[test])
        constant[test] = np.median(actual[train])
    predicted = {OURS: ours[:, 0], "paper": np.maximum(baseline, 1), "constant": constant}
    return Case(name, by, actual, predicted, ours[:, 1], ours[:, 2])


def _by_case(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    cases = defaultdict(list)
    for run in runs:
        cases[_case_name(run)].append(run)
    return sorted(cases.items())


def of_published(runs: Sequence[Run]) -> Iterator[Case]:
    """The prior, fitted anew without each workload. For NUMA's cost, without each machine."""
    for name, own in _by_case(runs):
        many = own[0].platform.numa == "local" and len({run.machine for run in own}) > 1
        if case := _hold_out(name, own, runs, "machine" if many else "workload", fit_prior):
            yield case


def of_site(runs: Sequence[Run]) -> Iterator[Case]:
    """The site's model, fitted anew without each voice, with the prior as one more baseline."""
    prior = Model.prior()
    for name, own in _by_case(runs):
        alike = [r for r in runs if platform_name(r.platform) == platform_name(own[0].platform)]
        case = _hold_out(f"site {name}", own, alike, "workload", lambda some: refit(prior, some)[0])
        if case:
            unlearnt = [prior.predict(run.platform, run.job).slowdown for run in own]
            case.predicted["prior"] = np.array(unlearnt)
            yield case._replace(held_out="user or imported workload")
