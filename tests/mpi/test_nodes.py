"""How a job on two nodes starts, stays apart from others, and ends."""

import json
import os
import signal
import subprocess

import pytest

from harness import wait_for
from labkit.layout import ADDRESS
from node.processes import job_processes
from parity.compare import GUEST, hold, step_argv

TWO = (*GUEST, "-N2")


def on(lab, job, node, script):
    return lab.run(step_argv(job, "-N1", f"--nodelist={node}", "bash", "-c", script)).stdout


def test_two_jobs_on_the_same_nodes_cannot_reach_each_other(lab):
    mine, other = (lab.submit("echo ready; sleep 1000", *TWO) for _ in range(2))
    for job in mine, other:
        job.wait_for_output("ready")
    serve = "import socket; s = socket.create_server(('', 7200)); print('ready', flush=True)\n"
    serve += "while True: s.accept()[0].sendall(b'hello')"
    argv = step_argv(mine, "-N1", "--nodelist=sev2", "/usr/bin/python3", "-S", "-c", serve)
    lab.popen(argv, stdout=subprocess.PIPE).stdout.readline()

    ask = f"for to in sev2 {ADDRESS}; do head -c5 </dev/tcp/$to/7200 || echo -n refused; done"
    assert on(lab, mine, "sev1", ask) == "hellorefused"
    assert on(lab, other, "sev1", ask) == "refusedrefused"


def test_a_signal_reaches_every_node_and_the_report_covers_them(lab):
    task = "trap 'echo $SLURMD_NODENAME warned; exit' USR1; echo up$SLURM_PROCID; sleep 1000 & wait"
    job = lab.submit('srun bash -c "$1"', *TWO, args=[task])
    job.wait_for_output("up0").wait_for_output("up1").cancel("--signal=USR1")
    assert job.wait().state == "COMPLETED"
    assert sorted(job.stdout.splitlines()) == ["sev1 warned", "sev2 warned", "up0", "up1"]
    lab.assert_no_leaks(job)

    def reported():
        printed = lab.run(["stee", "report", "--json", job.id]).stdout
        nodes = json.loads(printed or "{}").get("nodes", [])
        return [(node["observation"]["job"]["node"], node["protection"]) for node in nodes]

    wait_for(lambda: reported() == [("sev1", "emulated"), ("sev2", "emulated")], "both nodes")


@pytest.mark.parametrize("broken", ["sev1", "sev2"])
def test_if_one_guest_fails_no_task_runs_anywhere(lab, broken):
    with lab.covered(broken, lab.paths.data_dir / "templates/guest.xml"):
        done = lab.run(["srun", *TWO, "echo", "ran"])
    assert (done.stdout, done.returncode) == ("", 1)
    assert f"since the job failed on {broken}: can't use the template" in done.stderr
    assert lab.out_of_service() == {}


@pytest.mark.slow
def test_a_guest_that_fails_after_the_keys_are_swapped_is_named(lab):
    disks = lab.changed("slurm.conf", replace={"RealMemory=8192": "RealMemory=8192 TmpDisk=99"})
    with disks, lab.covered("sev2", os.path.realpath("/sbin/mkfs.ext4")):
        done = lab.run(["srun", *TWO, "--tmp=10M", "echo", "ran"])
    assert done.stdout == ""
    assert "since the job failed on sev2: the guest can't run the job: --tmp needs" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "cause"), [("sev1", "can't reach the job's first node"), ("sev2", "did not join")]
)
def test_a_node_that_never_comes_is_named(lab, absent, cause):
    quick = {"[guest]": "[guest]\nboot_timeout = 25\njoin_timeout = 1"}
    supervisor = lab.paths.libexec_dir / "supervisor"
    with lab.changed("tee.conf", replace=quick), lab.covered(absent, supervisor):
        done = lab.run(["srun", *TWO, "echo", "ran"])
    assert done.stdout == ""
    assert cause in done.stderr


def test_a_lost_guest_fails_the_job_and_leaves_nothing(lab):
    job = lab.submit("srun --kill-on-bad-exit sh -c 'echo up$SLURM_PROCID; sleep 1000'", *TWO)
    job.wait_for_output("up0").wait_for_output("up1")
    os.kill(
        next(p for p in job_processes(lab, job)["qemu-system-x86"] if on_sev2(p)), signal.SIGKILL
    )
    assert job.wait().state == "FAILED"
    assert "sev2: the guest's QEMU was killed" in job.stderr
    lab.assert_no_leaks(job)


def on_sev2(pid):
    return subprocess.check_output(["nsenter", "--uts", f"--target={pid}", "hostname"]) == b"sev2\n"


@pytest.mark.slow
def test_a_node_that_goes_down_ends_the_job_on_the_other(lab):
    job = hold(lab, *TWO, "--no-requeue")
    lab.output(["scontrol", "update", "NodeName=sev2", "State=DOWN", "Reason=test"])
    assert job.wait().state == "NODE_FAIL"
    lab.resume("sev2")
    lab.assert_no_leaks(job)
