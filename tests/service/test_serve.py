"""Starting the service."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from labkit.sandbox import wait_for
from service.samples import sample


def test_it_listens_on_loopback_only(served):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f"{served.port:04X}")]
    assert listening == [f"0100007F:{served.port:04X}"]


def test_a_task_that_fails_is_counted_and_logged_in_one_line(served):
    log = served.folder / "serve.log"
    wait_for(lambda: "slurm.conf is missing" in log.read_text(), "the failure")
    assert "Traceback" not in log.read_text()
    metrics = served.request("GET", "/metrics").text
    assert re.search(r'stee_task_failures_total{task="publish"} [1-9]', metrics)


def test_a_port_in_use_is_named(served):
    result = served.stee("serve")
    assert result.returncode == 1
    assert "cannot listen" in result.stderr and "in use" in result.stderr


def test_tls_works_with_the_sites_authority_and_no_other(rig):
    cert, key = rig.folder / "cert.pem", rig.folder / "key.pem"
    authority = "-subj /CN=site -out ca.pem -keyout ca.key"
    leaf = "-subj /CN=stee -out cert.pem -keyout key.pem -CA ca.pem -CAkey ca.key"
    for options in (authority, f"{leaf} -addext subjectAltName=IP:127.0.0.1"):
        argv = f"openssl req -x509 -newkey ed25519 -nodes {options}".split()
        subprocess.run(argv, cwd=rig.folder, check=True, capture_output=True)
    rig.serve("--tls-cert", cert, "--tls-key", key)
    rig.add_to_spool([sample(1)])
    rig.configure(url=f"https://127.0.0.1:{rig.port}")
    assert re.search("cannot trust.*issuer.*ca_file", rig.stee("forward", "--once").stderr)
    rig.configure(url=f"https://127.0.0.1:{rig.port}", ca_file=rig.folder / "absent.pem")
    assert re.search("absent.pem.*set `ca_file`", rig.stee("forward", "--once").stderr)
    rig.configure(url=f"https://127.0.0.1:{rig.port}", ca_file=rig.folder / "ca.pem")
    assert rig.stee("forward", "--once").returncode == 0
    assert "align" in rig.stee("report", "1").stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--tls-key=key.pem"], "needs --tls-cert"),
        (["--tls-cert=/dev/null"], "cannot use the certificate"),
        (["--listen=127.0.0.1:http"], "cannot listen"),
    ],
)
def test_a_mistaken_option_gets_a_message(rig, args, cause):
    result = rig.stee("serve", *args)
    assert result.returncode == 1
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_it_starts_on_a_machine_of_no_cluster(rig):
    shutil.rmtree(rig.folder / "etc")
    rig.serve(f"--listen=127.0.0.1:{rig.port}")
    assert rig.request("GET", "/metrics").status == 200


def test_without_munge_nobody_is_let_in(rig):
    rig.configure(munge_socket=rig.folder / "absent")
    rig.serve()
    answer = rig.submit(sample(1))
    assert answer.status == 503
    assert "absent" in answer.text


def test_a_sender_that_breaks_off_leaves_no_traceback(served):
    header = served.signed(0, "POST", "/v1/observations")["Authorization"]
    with socket.create_connection(("127.0.0.1", served.port)) as connection:
        lines = ["POST /v1/observations HTTP/1.1", "Host: stee", "Content-Length: 9"]
        connection.sendall("\r\n".join([*lines, f"Authorization: {header}", "", "["]).encode())
    assert served.submit(sample(1)).status == 200
    assert "Traceback" not in (served.folder / "serve.log").read_text()
