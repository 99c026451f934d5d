import json
import random

import pytest

from harness import wait_for
from prediction.simulated import SNP, pairs, run
from service.rig import Rig
from slurm_tee.store import Store

QUESTION = {"protection": "sgx", "mem": "4G", "epc": 128, "cpus": 8, "native_time": "10:00"}


def post(rig, target, body):
    return rig.request("POST", target, json.dumps(body).encode())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With no MUNGE and no Slurm."""
    folder = tmp_path_factory.mktemp("served")
    with Rig(folder, folder / "no-munge") as rig:
        rig.serve()
        yield rig


@pytest.mark.parametrize("model", ["site", "prior", "paper"])
def test_the_service_answers_as_the_command_does(served, stee, model):
    question = QUESTION | {"model": model}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in question.items()]
    assert post(served, "/v1/predict", question).json == stee("predict", "--json", *options)


def test_a_batch_is_answered_in_order(served):
    questions = [QUESTION | {"mem": mib} for mib in (4096, 64, 256)]
    answers = [post(served, "/v1/predict", question).json for question in questions]
    assert post(served, "/v1/predict/batch", questions).json == answers
    assert len({answer["slowdown"] for answer in answers}) == 3


@pytest.mark.parametrize(
    "change",
    [
        *({"mem": -1}, {"mem": None}, {"mem": "lots"}, {"mem": 10**400}, {"cpus": True}),
        *({"syscalls": float("nan")}, {"epc": float("inf")}, {"protection": 7}, {"memory": 1}),
        *({"numa": "\ud800"}, {"model": "/etc/passwd"}),
    ],
)
def test_a_bad_question_is_refused_by_field(served, change):
    single = post(served, "/v1/predict", QUESTION | change)
    batch = post(served, "/v1/predict/batch", [QUESTION, QUESTION | change])
    assert single.status == batch.status == 422
    assert all(next(iter(change)) in answer.json["detail"] for answer in (single, batch))


def test_an_oversized_batch_is_refused(served):
    answer = post(served, "/v1/predict/batch", [QUESTION] * 10_001)
    assert answer.status == 422 and "10000" in answer.text


def test_the_service_learns_from_its_store_and_scores_new_runs(tmp_path):
    def add(observations):
        store = Store(rig.database)
        store.add(list(observations))
        store.close()

    def metric(name):
        lines = rig.request("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    with Rig(tmp_path, tmp_path / "no-munge") as rig:
        (tmp_path / "state/service").mkdir(exist_ok=True)
        add(pairs(SNP, 3, range(20), random.Random(1), noise=0.01))
        rig.serve()
        wait_for((tmp_path / "state/service/model.json").exists, "the refit")
        answer = post(rig, "/v1/predict", {"protection": "sev-snp", "mem": "2G"}).json
        assert answer["basis"] == "site" and answer["slowdown"] == pytest.approx(3, rel=0.05)
        by_command = rig.stee("predict", "--json", "--protection=sev-snp", "--mem=2G").stdout
        assert json.loads(by_command) == answer

        add([run(SNP, 300, uid=1), run(SNP, 1200, uid=2)])
        wait_for(lambda: metric("stee_prediction_interval_misses_total"), "the scores")
        assert metric("stee_prediction_error_ratio_count") == 2
        assert metric("stee_prediction_error_ratio_sum") == pytest.approx(1 + 4, rel=0.05)
        assert metric("stee_prediction_interval_misses_total") == 1


def test_under_emulation_the_scores_start_at_zero_under_the_emulated_name(tmp_path):
    with Rig(tmp_path, tmp_path / "no-munge") as rig:
        with (tmp_path / "etc/tee.conf").open("a") as conf:
            conf.write("[cluster]\nemulation = yes\n[partition amd]\nprotection = sev\n")
        rig.stee("config", "apply").check_returncode()
        rig.serve()
        metrics = rig.request("GET", "/metrics").text
    assert 'stee_prediction_interval_misses_total{platform="emulated-sev"} 0.0' in metrics
