"""A guest's network. Everything here stays inside the lab's own namespace."""

import subprocess

import pytest

from harness import wait_for
from labkit.layout import ADDRESS
from parity.compare import GUEST, run_step

SERVE = """
import select, socket, sys
addresses = [argument.split(":") for argument in sys.argv[1:]]
servers = [socket.create_server((host, int(port))) for host, port in addresses]
print("ready", flush=True)
while True:
    for server in select.select(servers, [], [])[0]:
        with server.accept()[0] as client:
            client.sendall(b"hello\\n")
"""


def greeting(host, port):
    return f"cat 2>/dev/null </dev/tcp/{host}/{port} || echo unreachable"


@pytest.fixture
def server(lab):
    process = lab.popen(["python3", "-c", SERVE, f"{ADDRESS}:7001"], stdout=subprocess.PIPE)
    process.stdout.readline()


def test_outbound_connections_work_by_name(lab, guest, server):
    assert run_step(lab, guest, greeting("lab", 7001))["stdout"] == "hello\n"


def test_a_site_can_turn_the_network_off(lab, server):
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\nnetwork = no"}):
        job = lab.sbatch(f"{greeting(ADDRESS, 7001)}; ls /sys/class/net; srun echo step", *GUEST)
        refused = lab.sbatch("echo ran", *GUEST, "--tee-ports=8888")
    assert job.stdout == "unreachable\nlo\nstep\n"
    assert "gives guests no network" in refused.stderr


def test_only_the_ports_asked_for_lead_in(lab):
    script = f"exec /usr/bin/python3 -S -c '{SERVE}' :8888 :8889 $(hostname):6006"
    job = lab.submit(script, *GUEST, "--tee-ports=8888,6006").wait_for_output("ready")
    answers = [
        lab.run(["bash", "-c", greeting(ADDRESS, port)]).stdout for port in (8888, 6006, 8889)
    ]
    assert answers == ["hello\n", "hello\n", "unreachable\n"]

    second = lab.sbatch("echo ran", *GUEST, "--tee-ports=8888")
    assert (second.state, second.stdout) == ("FAILED", "")
    assert "port 8888 is in use" in second.stderr

    job.cancel().wait()
    wait_for(
        lambda: "unreachable" in lab.run(["bash", "-c", greeting(ADDRESS, 8888)]).stdout, "closing"
    )
