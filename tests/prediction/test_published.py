"""The accuracy targets, on the run times of Akram et al."""

import dataclasses
import json
import math
from pathlib import Path

import pytest

from slurm_tee.model import evaluation, fitting, published
from slurm_tee.model.predictor import PRIOR_FILE, error

PAGE_LOADS = Path(__file__).with_name("npb_page_loads.csv")
SAMPLED_LOADS = Path(__file__).with_name("npb_page_loads_sampled.csv")


@pytest.fixture(scope="module")
def runs(authors_data):
    runs = published.read(authors_data)
    return runs + published.profiled(runs, PAGE_LOADS)


@pytest.fixture(scope="module")
def cases(runs):
    return {case.name: case for case in evaluation.of_published(runs)}


@pytest.mark.parametrize(
    ("name", "count", "targets"),
    [
        ("sgx, memory and time", 14, {"median": 1.65, "geometric_mean": 1.95, "worst": 9}),
        ("sev, interleaved", 50, {"median": 1.08, "p90": 1.35}),
        ("sev, not interleaved", 58, {"median": 1.30}),
    ],
)
def test_held_out_error_meets_its_target_and_beats_the_paper(cases, name, count, targets):
    summary = cases[name].summary()
    assert summary["runs"] == count
    for measure, target in targets.items():
        ours, paper = (summary["errors"][model][measure] for model in (evaluation.OURS, "paper"))
        assert ours <= target and ours < paper


def test_with_page_loads_the_regular_npb_codes_are_within_a_quarter(runs, cases):
    names = [run.workload for run in runs if run.job.page_loads]
    case = cases["sgx, page loads"]
    errors = dict(zip(names, map(error, case.predicted[evaluation.OURS], case.actual), strict=True))
    assert max(errors[name] for name in ("bt", "sp", "is", "cg")) <= 1.25


def test_the_intervals_cover_about_nine_runs_in_ten(cases):
    covered = sum(case.covered() for case in cases.values())
    assert 0.85 <= covered / sum(len(case.actual) for case in cases.values()) <= 0.97


@pytest.mark.parametrize("workload", ["ep", "cg"])
def test_a_held_out_workloads_own_time_has_no_part_in_its_prediction(runs, cases, workload):
    sgx = [run for run in runs if run.platform.protection == "sgx"]
    changed = [dataclasses.replace(r, slowdown=999) if r.workload == workload else r for r in sgx]
    [case] = [c for c in evaluation.of_published(changed) if c.name == "sgx, memory and time"]
    index = list(case.actual).index(999)
    ours = evaluation.OURS
    assert case.predicted[ours][index] == cases[case.name].predicted[ours][index]


def test_the_shipped_prior_is_what_the_published_runs_give(runs):
    def close(fitted, shipped):
        if isinstance(fitted, dict):
            return fitted.keys() == shipped.keys() and all(
                close(fitted[k], shipped[k]) for k in fitted
            )
        if isinstance(fitted, list):
            return all(close(a, b) for a, b in zip(fitted, shipped, strict=True))
        return fitted == shipped or math.isclose(
            fitted, shipped, rel_tol=0.02, abs_tol=0.002 * (shipped > 1e-4)
        )

    # Sampled counts are the ones that users bring, so the interval must allow for their error.
    sampled = published.profiled([r for r in runs if r.job.page_loads is None], SAMPLED_LOADS)
    assert close(fitting.prior_document(runs + sampled), json.loads(PRIOR_FILE.read_text()))


def test_the_authors_files_are_imported_evaluated_and_plotted(stee, authors_data, tmp_path):
    assert "122 new" in stee("model", "import", *authors_data.glob("*.csv"))
    assert "0 new, 122 in all" in stee("model", "import", authors_data)
    text = stee("model", "evaluate", "--plot", tmp_path / "plot.png")
    assert "sgx, memory and time: 14 runs" in text and "paper" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert stee("model", "fit", "--json") == []
