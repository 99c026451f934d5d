import dataclasses
import json
import math
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_tee import units
from slurm_tee.model.features import NUMA_POLICIES, Job, Platform
from slurm_tee.model.predictor import PRIOR_FILE, Model

PRIOR = Model.prior()
COUNTS = ("syscalls", "page_loads", "io_bytes", "exits", "pause_exits")
platforms = st.builds(
    Platform,
    st.sampled_from(["none", "sme", "sev", "sev-es", "sev-snp", "sgx", "sgx"]),
    st.none() | st.floats(1, 2**24),
    st.none() | st.integers(1, 1024),
    st.sampled_from(NUMA_POLICIES),
)
jobs = st.builds(
    Job,
    st.floats(1, 2**29),
    st.none() | st.integers(1, 65536),
    st.none() | st.floats(1, 1e9),
    *(st.none() | st.floats(1, 1e10) for _ in COUNTS),
)


def stored(low, value, high):
    cost = {"low": low, "value": value, "high": high, "source": "site"}
    return json.dumps({"format": 1, "costs": {"sev": {"base": cost}}})


@pytest.fixture
def predict(stee):
    return lambda options: stee("predict", "--json", *options.split())


@given(platforms, jobs)
def test_a_prediction_is_finite_and_inside_its_interval(platform, job):
    prediction = PRIOR.predict(platform, job)
    assert 0 < prediction.low <= prediction.slowdown <= prediction.high < math.inf
    assert 0 <= prediction.startup_seconds <= prediction.startup_high < math.inf


@given(platforms, jobs, st.sampled_from(("mem_mib", *COUNTS)), st.floats(1, 2))
def test_more_of_anything_never_predicts_less(platform, job, field, factor):
    before = getattr(job, field)
    more = dataclasses.replace(job, **{field: before and before * factor})
    for less, greater in zip(*(PRIOR.predict(platform, j)[:3] for j in (job, more)), strict=True):
        assert less <= greater


@given(jobs, st.floats(1, 2**20), st.floats(1, 16))
def test_a_larger_epc_never_predicts_more(job, epc, factor):
    small, large = (PRIOR.predict(Platform("sgx", size), job) for size in (epc, epc * factor))
    assert large.slowdown <= small.slowdown


def test_every_shipped_cost_names_its_source():
    prior = json.loads(PRIOR_FILE.read_text())
    named = {cost["source"] for costs in prior["costs"].values() for cost in costs.values()}
    assert named == set(prior["sources"])


def test_gigabytes_of_epc_do_not_get_the_first_generation_figures(predict):
    assert predict("--protection=sgx --mem=4G --epc=128M")["slowdown"] > 20
    assert predict("--protection=sgx --mem=4G --epc=64G")["slowdown"] == 1.11
    assert predict("--protection=sgx --mem=128G --epc=64G")["extrapolating"]


def test_an_unknown_epc_leaves_room_for_both_generations(predict):
    prediction = predict("--protection=sgx --mem=4G")
    assert prediction["low"] < 1.11 < 40 < prediction["high"]


def test_the_sites_epc_is_the_default(stee, predict, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/tee.conf").write_text("[partition e]\nprotection = sgx\nepc = 64G\n")
    stee("config", "apply")
    assert predict("--protection=sgx --mem=4G")["slowdown"] == 1.11


@pytest.mark.parametrize(
    ("known", "extra"),
    [
        ("sgx --epc=94 --cpus=6", "--page-loads=1e8"),
        ("sgx --epc=94", "--cpus=6"),
        ("sgx --epc=8G", "--syscalls=1000"),
        ("sev --numa=local", "--numa-nodes=2"),
        ("sev --cpus=64", "--pause-exits=10"),
        ("sev", "--io-bytes=1e6"),
    ],
)
def test_a_missing_feature_widens_the_interval(predict, known, extra):
    options = f"--mem=1G --native-time=100 --protection={known}"
    without, given = predict(options), predict(f"{options} {extra}")
    assert without["high"] / without["low"] > given["high"] / given["low"]


@pytest.mark.parametrize(
    "cause",
    [
        "sev --numa=local --numa-nodes=4",
        "sev --pause-exits=1e8",
        "sev --io-bytes=1e11",
        "sgx --epc=64G --syscalls=1e8",
    ],
)
def test_each_mechanism_raises_the_slowdown(predict, cause):
    prediction = predict(f"--mem=8G --cpus=8 --native-time=100 --protection={cause}")
    assert prediction["slowdown"] > 1.5


def test_the_boot_grows_with_memory_and_dominates_a_short_job(predict):
    small, large = (predict(f"--protection=sev --native-time=2 --mem={m}") for m in ("1G", "64G"))
    assert large["startup_seconds"] > 3 * small["startup_seconds"]
    assert large["total_seconds"] == large["startup_seconds"] + 2 * large["slowdown"]


def test_it_says_when_it_extrapolates(stee, predict):
    assert not predict("--protection=sgx --mem=1G --epc=94 --cpus=6")["extrapolating"]
    text = stee("predict", "--protection=sgx", "--mem=100G", "--epc=94")
    assert "extrapolating" in text and "mem is far from the measured" in text


def test_the_papers_regression_can_be_chosen(stee, predict):
    options = "--protection=sgx --mem=1G --epc=94 --model=paper"
    assert predict(f"{options} --native-time=30")["basis"] == "paper"
    assert "native_time is missing" in stee("predict", *options.split(), fails=True)


def test_spellings_agree(predict):
    plain = predict("--protection=sgx --mem=4096 --epc=128 --native-time=5400 --page-loads=1000000")
    assert plain == predict(
        "--protection=SGX --mem=4g --epc=131072K --native-time=1:30:00 --page-loads=1e6"
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1:30", 90), ("2:00:01", 7201), ("1-2", 93600), ("1-0:30", 88200)],
)
def test_times_are_spelt_as_in_slurm(text, seconds):
    assert units.seconds(text, "time") == seconds


@pytest.mark.parametrize(
    "option",
    [
        *("mem=-4G", "mem=0", "mem=nan", "mem=4X", "mem=9999999T", "mem=", "epc=inf", "epc=0"),
        *("cpus=0", "cpus=1.5", "cpus=1e9", "native-time=-1", "native-time=1e99", "native-time=0"),
        *("syscalls=-1", "syscalls=1e16", "page-loads=1e400", "numa-nodes=0", "numa=far"),
        "protection=tdx",
    ],
)
def test_a_bad_value_is_refused_by_name(stee, option):
    good = ["--protection=sgx", "--mem=1G", "--native-time=10"]
    field = option.partition("=")[0].replace("-", "_")
    assert stee("predict", *good, f"--{option}", fails=True).startswith(f"stee: {field} is ")


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        stored(1, math.nan, 2),
        stored(0, 0, 0),
    ],
)
def test_a_damaged_model_is_refused(stee, tmp_path, content):
    (tmp_path / "state/service/model.json").write_text(content)
    assert "is damaged" in stee("predict", "--protection=sev", "--mem=1G", fails=True)


def test_a_model_of_the_first_format_opens(predict, tmp_path):
    (tmp_path / "m.json").write_text(stored(2, 3, 4))
    prediction = predict(f"--protection=sev --mem=1G --model={tmp_path}/m.json")
    assert (prediction["slowdown"], prediction["basis"]) == (3, "site")


def test_predicting_loads_no_heavy_library(stee_argv):
    argv = [
        stee_argv[0],
        "-X",
        "importtime",
        *stee_argv[1:],
        "predict",
        "--protection=sev",
        "--mem=1",
    ]
    imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert "slurm_tee.model.predictor" in imports
    assert not [name for name in ("numpy", "sklearn", "pydantic", "sqlalchemy") if name in imports]
