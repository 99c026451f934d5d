"""Who may do what over HTTP, and what bad requests get."""

import json
from contextlib import closing

import pytest

from service.samples import ALICE, BOB, SEV, measured, sample
from slurm_tee.store import Store

SUBMIT = ("POST", "/v1/observations")


@pytest.fixture
def unchanged(served):
    with closing(Store(served.database)) as store:
        before = store.last_sequence()
        yield served
        assert store.last_sequence() == before


def test_an_observation_is_taken_once(served):
    first, second = sample(1), sample(2)
    assert served.submit(first).json == {"new": 1, "repeated": 0}
    assert served.submit(first, second).json == {"new": 1, "repeated": 1}


def test_users_read_their_own_jobs_and_root_reads_all(served):
    served.submit(sample(3, SEV))
    for target in "/v1/jobs/3/report", "/v1/jobs/3/report.txt":
        statuses = [served.request("GET", target, uid=uid).status for uid in (ALICE, 0, BOB, None)]
        assert statuses == [200, 200, 404, 401]


def test_anothers_job_looks_like_no_job(served):
    absent = served.request("GET", "/v1/jobs/4/report", uid=BOB)
    served.submit(sample(4))
    assert served.request("GET", "/v1/jobs/4/report", uid=BOB) == absent


@pytest.mark.parametrize(("uid", "status", "cause"), [(None, 401, "MUNGE"), (ALICE, 403, "node")])
def test_only_nodes_submit(unchanged, uid, status, cause):
    spool = json.dumps({"backlog": 0, "limit": 1, "dropped": 0, "corrupt": 0}).encode()
    for answer in (
        unchanged.submit(sample(5), uid=uid),
        unchanged.request("PUT", "/v1/nodes/n1/spool", spool, uid),
    ):
        assert answer.status == status
        assert cause in answer.json["detail"]


@pytest.mark.parametrize("credential", ["", "MUNGE:AAAA:", "\xe9", "x" * 5000])
def test_a_malformed_credential_is_refused(unchanged, credential):
    answer = unchanged.request(*SUBMIT, b"[]", headers={"Authorization": f"MUNGE {credential}"})
    assert answer.status == 401
    assert "MUNGE" in answer.json["detail"]


def test_a_credential_serves_once(unchanged):
    headers = unchanged.signed(0, *SUBMIT, b"[]")
    assert unchanged.request(*SUBMIT, b"[]", headers=headers).status == 200
    answer = unchanged.request(*SUBMIT, b"[]", headers=headers)
    assert answer.status == 401
    assert "replayed" in answer.text.lower()


def test_a_credential_serves_only_the_request_that_it_was_made_for(unchanged):
    body = json.dumps([sample(6)]).encode()
    for made_for in (*SUBMIT, b"[]"), ("POST", "/v1/other", body):
        answer = unchanged.request(*SUBMIT, body, headers=unchanged.signed(0, *made_for))
        assert answer.status == 401
        assert "another request" in answer.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "1.format"),
        ({"id": "7"}, "1.id"),
        ({"job": {"uid": -1}}, "1.job.uid"),
        ({"job": {"name": "x" * 2000}}, "1.job.name"),
        ({"job": {"name": "\ud800"}}, "JSON"),
        ({"job": {"colour": "red"}}, "1.job.colour"),
        ({"usage": {"run_seconds": measured(float("nan"))}}, "1.usage.run_seconds.value"),
        ({"usage": {"syscalls": measured(2**63)}}, "1.usage.syscalls.value"),
        ({"usage": {"syscalls": {"value": 1}}}, "1.usage.syscalls.source"),
        ({"guest": {"exit_reasons": measured({'"}\n': 1})}}, "1.guest.exit_reasons"),
    ],
)
def test_one_bad_observation_refuses_the_batch_and_names_the_field(unchanged, changes, cause):
    answer = unchanged.submit(sample(7), sample(8, **changes))
    assert answer.status == 422
    assert cause in answer.json["detail"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON"),
        (b"\xff\xfe", "JSON"),
        (b"[" * 100_000, "recursion"),
        (b"{}", "array"),
        (json.dumps([sample(9)] * 1001).encode(), "at most 1000"),
    ],
    ids=["empty", "binary", "deep", "object", "long"],
)
def test_a_malformed_body_is_refused(unchanged, body, cause):
    answer = unchanged.request(*SUBMIT, body, uid=0)
    assert answer.status == 422
    assert cause in answer.json["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Length": str(2**30)}, 413),
        ({"Transfer-Encoding": "chunked"}, 411),
        ({"Content-Length": "1000"}, 401),
    ],
)
def test_a_request_is_refused_before_its_body_arrives(unchanged, headers, status):
    assert unchanged.request(*SUBMIT, headers=headers).status == status


def test_a_malformed_job_id_is_named(served):
    answer = served.request("GET", "/v1/jobs/1'--/report", uid=ALICE)
    assert answer.status == 422
    assert "job" in answer.json["detail"]


def test_openapi_describes_the_observation_and_the_authentication(served):
    api = served.request("GET", "/openapi.json").json
    submit = api["paths"]["/v1/observations"]["post"]
    item = submit["requestBody"]["content"]["application/json"]["schema"]["items"]["$ref"]
    assert "outcome" in api["components"]["schemas"][item.rpartition("/")[2]]["properties"]
    assert submit["security"] == [{"MUNGE": []}]
