"""Ranks in two guests, beside ranks on two plain nodes."""

import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import wait_for
from parity.compare import GUEST, NATIVE, tidy

CAPTURE = """
import select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, 33, 1 << 26)  # SO_RCVBUFFORCE
print("ready", flush=True)
with open(sys.argv[1], "wb") as packets:
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        packets.write(tap.recv(1 << 17))
"""
LAUNCHERS = {"srun": "srun --overlap -N2 -n4 --mpi=pmi2", "mpirun": "mpirun.mpich -n 4"}
# Otherwise MPICH sees that the lab's nodes are one machine, and shares memory between them.
OVER_TCP = "export UCX_TLS=tcp,self FI_PROVIDER=tcp SLURM_OVERLAP=1"


def script_runner(lab, where):
    """A job that runs the scripts that appear in its folder, as its batch script."""
    loop = "echo ready; while :; do until [ -e next ]; do sleep 0.2; done; mv next now"
    loop += "; bash now >out 2>&1; echo $? >status; mv status ended; done"
    return lab.submit(loop, *where, "-N2", "-n4").wait_for_output("ready")


@pytest.fixture(scope="module")
def jobs(lab):
    with (
        lab.changed("slurm.conf", replace={"Nodes=plain1 ": "Nodes=plain1,sgx1 "}),
        lab.shared(script_runner, NATIVE) as native,
        lab.shared(script_runner, GUEST) as guest,
    ):
        yield [native, guest]


@pytest.fixture(scope="module")
def program(lab):
    folder = lab.folder()
    shutil.copy(Path(__file__).with_name("ranks.c"), folder)
    lab.run(
        ["mpicc.mpich", "-cc=gcc", "-std=gnu23", "-o", "ranks", "ranks.c"], cwd=folder, check=True
    )
    return folder / "ranks"


def in_script(job, commands):
    (job.folder / "ended").unlink(missing_ok=True)
    (job.folder / "draft").write_text(f"{OVER_TCP}; rm -f done?\n{commands}\n")
    (job.folder / "draft").rename(job.folder / "next")
    wait_for(lambda: (job.folder / "ended").exists() or job.ended(), commands, 240)
    assert not job.ended(), job.stderr
    lines = sorted(tidy((job.folder / "out").read_text(), job.folder).splitlines())
    return int((job.folder / "ended").read_text()), lines


@contextmanager
def capture(lab):
    """Gives a file that ends up with every packet of the lab."""
    file = lab.folder("root") / "packets"
    pipe = subprocess.PIPE
    tap = lab.popen(["python3", "-c", CAPTURE, file], root=True, stdin=pipe, stdout=pipe)
    tap.stdout.readline()
    yield file
    tap.communicate()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_give_the_native_results_and_no_marker_in_clear(lab, jobs, program, launcher):
    results, seen = [], []
    for job in jobs:
        with capture(lab) as packets:
            # Slurm itself carries stdout in clear, so the marker is changed on its way there.
            command = f"{LAUNCHERS[launcher]} sh -c '{program} | tr A-Z a-z'"
            results.append(in_script(job, command))
        seen.append(b"MARKER-1-of-4" in packets.read_bytes())
    native, guest = results
    assert guest == native
    assert guest[1][2].startswith("rank 2 of 4, 2 on its node, got marker-1-of-4, sum 199990,")
    assert seen == [True, False]


def test_a_failed_rank_ends_the_step(jobs, program):
    native, guest = (in_script(job, f"{LAUNCHERS['srun']} {program} 3") for job in jobs)
    for status, lines in native, guest:
        assert status in (9, 128 + signal.SIGKILL)
        assert not [line for line in lines if line.startswith("rank")]


def test_plain_tcp_between_the_nodes_by_their_names(lab, jobs):
    script = """srun -N2 -n2 /usr/bin/python3 -S -c '
import os, socket, time
if os.environ["SLURM_PROCID"] == "1":
    client = socket.create_server(("", 7100)).accept()[0]
    client.sendall(client.recv(99)[::-1])
else:
    other = os.popen("scontrol show hostnames").read().split()[1]
    while (link := socket.socket()).connect_ex((other, 7100)):
        time.sleep(0.2)
    link.sendall(b"stressed")
    print(link.recv(99).decode())'"""
    assert [in_script(job, script) for job in jobs] == [(0, ["desserts"])] * 2


def test_pmix_is_refused_with_the_alternative(jobs):
    # What Slurm's pmix plugin gives a task. Debian 12's Slurm lacks a library for it.
    status, lines = in_script(jobs[1], "PMIX_NAMESPACE=slurm.pmix.1.0 srun -n2 echo ran")
    assert status != 0
    assert "ran" not in lines
    assert any("--mpi=pmi2" in line for line in lines)
