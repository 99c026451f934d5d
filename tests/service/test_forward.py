"""From a node's spool to the store, whatever happens on the way."""

import http.server
import json
import threading
from contextlib import closing

import pytest

from labkit.sandbox import wait_for
from service.samples import BOB, sample
from slurm_tee.service import munge
from slurm_tee.store import Store


def waiting(rig):
    return len(list(rig.spool.glob("*.json")))


def test_killing_the_service_in_a_burst_loses_none_and_doubles_none(rig, database):
    rig.database = database
    burst = [sample(n) for n in range(10_000)]
    interrupted = 0
    with closing(Store(database)) as store:
        for part in burst[:4000], burst[4000:7000], burst[7000:]:
            rig.add_to_spool(part)
            service, before = rig.serve(), store.last_sequence()
            forwarder = rig.start("forward", "--once")
            wait_for(lambda before=before: store.last_sequence() > before, "a batch")
            service.kill()
            service.wait()
            interrupted += forwarder.wait() == 1 and waiting(rig) > 0
        assert interrupted
        # As if every answer so far had been lost on its way.
        stored = {o.id for _, o in store.since()}
        rig.add_to_spool(o for o in burst if o["id"] in stored)
        rig.serve()
        assert rig.stee("forward", "--once").returncode == 0
        assert sorted(o.job.id for _, o in store.since()) == list(range(10_000))
    assert waiting(rig) == 0


def test_the_forwarder_outlasts_an_outage_and_then_follows_new_jobs(rig):
    rig.add_to_spool([sample(1)])
    rig.start("forward")
    wait_for(lambda: "cannot reach" in (rig.folder / "forward.log").read_text(), "a failed attempt")
    rig.serve()
    assert rig.stee("report", "--wait=100", "1").returncode == 0
    rig.add_to_spool([sample(2)])
    assert rig.stee("report", "--wait=100", "2").returncode == 0


def test_corrupt_files_are_set_aside_and_counted_and_the_rest_go(rig):
    sound = json.dumps(sample(1))
    corrupt = {"empty.json": "", "cut.json": sound[:99], "huge.json": sound + " " * 70_000}
    for name, text in {**corrupt, "sound.json": sound, "dropped": "12345"}.items():
        (rig.spool / name).write_text(text)
    rig.serve()
    result = rig.stee("forward", "--once", "--node=n1")
    assert result.returncode == 0
    assert all(name in result.stderr for name in corrupt)
    assert {file.name: file.read_text() for file in (rig.spool / "corrupt").iterdir()} == corrupt
    assert rig.stee("report", "1").returncode == 0
    metrics = rig.request("GET", "/metrics").text
    assert 'stee_spool_corrupt_files{node="n1"} 3.0' in metrics
    assert 'stee_spool_dropped_observations_total{node="n1"} 5.0' in metrics
    assert 'stee_spool_backlog_observations{node="n1"} 0.0' in metrics


def test_a_file_that_cannot_be_read_for_now_stays_and_the_rest_go(rig):
    rig.serve()
    rig.add_to_spool([sample(1)])
    (rig.spool / "later.json").symlink_to(target := rig.folder / "target")
    target.symlink_to(target)
    assert "cannot read" in rig.stee("forward", "--once").stderr
    assert [file.name for file in rig.spool.iterdir()] == ["later.json"]
    target.unlink()
    target.write_text(json.dumps(sample(2)))
    assert rig.stee("forward", "--once").returncode == 0
    assert rig.stee("report", "2").returncode == 0


def test_a_failing_database_leaves_the_spool_as_it_was(rig):
    rig.serve()
    with closing(Store(rig.database)) as store, store.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE observations")
    rig.add_to_spool([sample(1)])
    assert "database failed" in rig.stee("forward", "--once").stderr
    assert waiting(rig) == 1


@pytest.mark.parametrize(
    ("signer", "user", "complaint"),
    [(None, "slurm", "can't prove"), (BOB, "slurm", f"runs as uid {BOB}"), (65534, "nobody", "")],
)
def test_jobs_go_only_to_the_configured_users_service(rig, signer, user, complaint):
    seen = []

    class StandIn(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            seen.append(self.rfile.read(int(self.headers["Content-Length"])))
            digest = munge.receipt_digest(self.headers["Authorization"].split()[1], 200, b"")
            self.send_response(200)
            if signer:
                self.send_header(munge.RECEIPT_HEADER, rig.credential(signer, digest))
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_PUT

    rig.configure(user=user)
    rig.add_to_spool([sample(1, job={"name": "patient-17"})])
    with http.server.HTTPServer(("127.0.0.1", rig.port), StandIn) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        result = rig.stee("forward", "--once")
    assert complaint in result.stderr
    assert result.returncode == waiting(rig) == bool(complaint)
    assert (b"patient-17" in b"".join(seen)) == (not complaint)
