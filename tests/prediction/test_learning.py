import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prediction.simulated import ENCLAVE, SNP, after_three_runs, learnt, next_prediction, pairs, run
from service.samples import ALICE, BOB, measured
from slurm_tee.model import counters
from slurm_tee.model.features import Job, Platform
from slurm_tee.model.history import RUNS_KEPT
from slurm_tee.model.learner import Learner
from slurm_tee.model.predictor import Model, error

PRIOR = Model.prior()
JOB = Job(2048, 4)


def faults(count, source="kprobe"):
    return {"epc_faults": measured(count, source)}


@pytest.mark.parametrize(("platform", "factor"), [(SNP, 3), (ENCLAVE, 3), (ENCLAVE, 1 / 3)])
def test_three_runs_correct_a_prior_that_is_three_times_off(platform, factor):
    trials = [after_three_runs(platform, factor, seed) for seed in range(200)]
    errors = sorted(error(prediction.slowdown, truth) for prediction, truth, _ in trials)
    assert errors[189] <= 1.15
    assert sum(p.low <= fourth <= p.high for p, _, fourth in trials) >= 170


def test_the_interval_narrows_as_runs_agree():
    predictions = [
        next_prediction(learnt(run(None, 100), *[run(SNP, 300)] * count), SNP)
        for count in (1, 2, 6)
    ]
    assert {prediction.basis for prediction in predictions} == {"history"}
    widths = [prediction.high / prediction.low for prediction in predictions]
    assert widths[0] > widths[1] > widths[2]


def test_a_workload_that_changes_is_followed():
    learner = learnt(run(None, 100), *[run(SNP, 300)] * 50, *[run(SNP, 150)] * RUNS_KEPT)
    assert next_prediction(learner, SNP).slowdown == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(
    "native",
    [
        run(None, 100, BOB),
        run(None, 100, name="assemble"),
        run(None, 100, job={"cpus": 16}),
        run(None, 100, job={"memory_bytes": 64 << 30}),
        run(None, 100, job={"nodes": 2}),
        run(None, 100, usage={"peak_memory_bytes": measured(100 << 20)}),
        run(None, 100, platform={"cpu_model": "Xeon"}),
        run(None, 100, outcome="failed"),
    ],
)
def test_unlike_runs_make_no_pair(native):
    assert list(learnt(run(None, 100), run(SNP, 300)).pairs())
    assert not list(learnt(native, run(SNP, 300)).pairs())


@pytest.mark.parametrize("name", ["wrap", "job.sh", "Run_Job2.slurm", "bash", "submit.sbatch", ""])
def test_a_name_that_says_nothing_makes_no_pair(name):
    assert not learnt(run(None, 100, name=name), run(SNP, 300, name=name)).workloads()


def test_a_workload_named_on_purpose_pairs_whatever_the_job_is_called():
    named = {"name": "wrap", "workload": "test"}
    assert list(learnt(run(None, 100, job=named), run(SNP, 300, job=named)).pairs())


@pytest.mark.parametrize(
    "spoilt",
    [
        {"outcome": outcome}
        for outcome in ("failed", "killed", "out_of_memory", "refused", "unknown")
    ]
    + [{"platform": {"emulated": True}}],
)
def test_failed_cancelled_and_emulated_runs_never_train_a_real_platform(spoilt):
    users = range(ALICE, ALICE + 10)
    learner = learnt(*(r for u in users for r in (run(None, 100, u), run(SNP, 900, u, **spoilt))))
    learner.refit()
    assert learner.model.predict(SNP, JOB) == PRIOR.predict(SNP, JOB)
    assert next_prediction(learner, SNP).basis == "prior"


def test_emulated_runs_train_the_emulated_platform():
    learner = learnt(run(None, 100), run(SNP, 900, platform={"emulated": True}))
    assert next_prediction(learner, Platform("sev-snp", emulated=True)).slowdown > 8


@pytest.mark.parametrize(
    ("platform", "few", "many"),
    [
        (ENCLAVE, {"enclave": faults(100)}, {"enclave": faults(9_000_000)}),
        (
            ENCLAVE,
            {"enclave": faults(500_000, "minor_faults")},
            {"enclave": faults(9_000_000, "minor_faults")},
        ),
        (
            ENCLAVE,
            {"enclave": faults(0), "usage": {"syscalls": measured(1000)}},
            {"enclave": faults(0), "usage": {"syscalls": measured(50_000_000)}},
        ),
        (SNP, {"guest": {"exits": measured(1000)}}, {"guest": {"exits": measured(100_000_000)}}),
        (
            SNP,
            {"guest": {"exit_reasons": measured({"hlt": 30_000_000})}},
            {"guest": {"exit_reasons": measured({"pause": 30_000_000})}},
        ),
    ],
)
def test_the_counters_of_a_protected_run_alone_change_the_next_prediction(platform, few, many):
    quiet, busy = (next_prediction(learnt(run(platform, 100, **c)), platform) for c in (few, many))
    assert quiet.basis == busy.basis == "counters"
    assert quiet.slowdown < 1.3
    assert busy.slowdown > 3


@pytest.mark.parametrize("source", ["kprobe", "scone_driver", "minor_faults"])
def test_an_upper_bound_on_faults_never_teaches_the_cost_of_one(source):
    learner = learnt(run(None, 100), run(ENCLAVE, 300, enclave=faults(9_000_000, source)))
    taught = [pair.job.page_loads for pair in learner.pairs()]
    assert taught == ([None, 9_000_000] if source == "kprobe" else [None])


def test_the_latest_counters_lead_and_the_interval_remembers_the_earlier():
    calm, paging = (run(ENCLAVE, 100, enclave=faults(count)) for count in (100, 9_000_000))
    assert next_prediction(learnt(calm, calm, paging), ENCLAVE).slowdown > 3
    recovered = next_prediction(learnt(paging, calm), ENCLAVE)
    assert recovered.slowdown < 1.3 and recovered.high > 10


@pytest.mark.parametrize("truth", [1.5, 3, 10, 50])
def test_the_interval_from_counters_holds_the_true_slowdown(truth):
    costs = PRIOR.costs(ENCLAVE)
    count = round((truth - costs["base"].value) * 100 / costs["page_load"].value)
    learner = learnt(run(ENCLAVE, 100 * truth, enclave=faults(count)))
    prediction = next_prediction(learner, ENCLAVE)
    assert prediction.low < truth < prediction.high
    assert learner.workloads()[0].native_seconds == 100 * truth / prediction.slowdown


@given(st.floats(0, 1e9), st.floats(1.05, 10))
def test_more_faults_never_estimate_less(count, factor):
    few, many = (
        counters.estimate(PRIOR, ENCLAVE, Job(2048, 4, 100, None, n))
        for n in (count, count * factor)
    )
    assert all(a <= b * (1 + 1e-9) for a, b in zip(few, many, strict=True))


def test_a_profiled_run_gives_the_page_loads_for_the_nodes_epc():
    loads = measured({str(128 << 20): 1000, str(64 << 20): 10**9})
    profile = {"page_loads": loads, "overhead_seconds": measured(10.0)}
    learner = learnt(run(None, 110, profile=profile))
    assert learner.workloads()[0].native_seconds == 100
    assert next_prediction(learner, ENCLAVE).slowdown < 1.3
    assert next_prediction(learner, Platform("sgx", 64)).slowdown > 50


def test_absurd_observations_are_passed_over():
    huge = measured(2**62)
    learner = learnt(
        run(None, 100, usage={"syscalls": huge}),
        run(ENCLAVE, 1e12, enclave=faults(2**62)),
        run(SNP, 1, usage={"peak_memory_bytes": huge}),
        run(SNP, 1, job={"cpus": 2**31}),
        run(SNP, 0),
    )
    assert learner.refit() == []
    assert next_prediction(learner, SNP).basis == "prior"


def test_the_platform_moves_from_the_prior_as_more_users_agree():
    slowdowns = []
    for users in (1, 3, 6, 40):
        learner = learnt(*pairs(SNP, 3, range(users), random.Random(1)))
        learner.refit()
        slowdowns.append((last := learner.model.predict(SNP, JOB)).slowdown)
    assert PRIOR.predict(SNP, JOB).slowdown == slowdowns[0] < slowdowns[1] < slowdowns[2] < 2.9
    assert error(last.slowdown, 3) < 1.05 and last.low < 3 < last.high
    assert last.basis == "site" and not last.extrapolating
    assert learner.model.predict(Platform("sev"), JOB).basis == "prior"


def test_pairs_with_counters_teach_the_cost_of_a_fault():
    learner = learnt()
    for uid in range(30):
        count = (uid + 1) * 10**7
        learner.observe(run(None, 100, uid))
        learner.observe(run(ENCLAVE, 122 + count * 25e-6, uid, enclave=faults(count)))
    learner.refit()
    assert learner.model.costs(ENCLAVE)["page_load"].value == pytest.approx(25e-6, rel=0.1)


def test_the_boot_time_is_learnt():
    learner = learnt()
    for uid in range(80):
        gib = 2 ** (uid % 8)
        boot = {"boot_seconds": measured({"all": 8 + 0.2 * gib})}
        learner.observe(run(SNP, 9, uid, "wrap", job={"memory_bytes": gib << 30}, guest=boot))
    learner.refit()
    for gib in (1, 100):
        assert error(learner.model.predict(SNP, Job(gib << 10)).startup_seconds, 8 + gib / 5) < 1.1


@settings(max_examples=12)
@given(st.integers(1, 8), st.sampled_from([0.02, 5, 5000]), st.sampled_from([0, 10**12]))
def test_one_users_runs_hardly_move_anothers_predictions(others, slowdown, io_bytes):
    rng = random.Random(others)
    learner = learnt(*pairs(SNP, 1.02, range(others), rng, noise=0.01))
    for index in range(60):
        learner.observe(run(None, 100, BOB, f"w{index}", usage={"read_bytes": measured(io_bytes)}))
        learner.observe(run(SNP, 100 * slowdown, BOB, f"w{index}"))
    learner.refit()
    for job in (JOB, Job(2048, 4, 100, io_bytes=1e12)):
        after, before = learner.model.predict(SNP, job), PRIOR.predict(SNP, job)
        assert error(after.slowdown, before.slowdown) < 1.15
        assert error(after.high, before.high) < 1.5


def test_a_refit_that_is_no_better_on_held_out_users_is_not_adopted():
    rng = random.Random(1)
    learner = learnt(*pairs(SNP, 2, [ALICE], rng), *pairs(SNP, 0.5, [BOB], rng))
    [verdict] = [verdict for verdict in learner.refit() if verdict.subject == "slowdown"]
    assert verdict.refit_error > verdict.current_error and not verdict.adopted
    assert learner.model.predict(SNP, JOB)[:4] == PRIOR.predict(SNP, JOB)[:4]


def test_one_user_cannot_push_out_anothers_history():
    learner = Learner(PRIOR, capacity=20)
    learner.observe(run(None, 100))
    for index in range(100):
        learner.observe(run(None, 100, BOB, f"w{index}"))
    names = [workload.name for workload in learner.workloads()]
    assert len(names) <= 20 and {"align", "w99"} <= set(names)
