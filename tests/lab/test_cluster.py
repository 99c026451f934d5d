"""The lab is the cluster that the other tests take it for."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import wait_for
from labkit.layout import ADDRESS

FAILS_IN_A_LAB = """
import pytest, unittest.mock

@pytest.fixture
def lab(tmp_path):
    (tmp_path / "daemon.log").write_text("EARLIER")
    return unittest.mock.Mock(**{"paths.logs": tmp_path})

def test_fails(lab):
    with open(lab.paths.logs / "daemon.log", "a") as log:
        log.write("meanwhile".upper())
    assert False
"""


def test_has_three_partitions_of_idle_nodes(lab):
    listed = lab.run(["sinfo", "--noheader", "--format=%P %N %c %m %T"]).stdout
    assert listed.splitlines() == [
        "plain* plain1 2 8192 idle",
        "sev sev[1-2] 2 8192 idle",
        "sgx sgx1 2 8192 idle",
    ]


def test_a_job_reports_its_streams_and_status(lab):
    job = lab.sbatch('echo "$1 $LAB_TASK_PROLOG $PWD"; echo oh >&2; exit 3', args=["a b"])
    assert (job.state, job.exit_code, job.node) == ("FAILED", 3, "plain1")
    assert (job.stdout, job.stderr) == (f"a b ran {job.folder}\n", "oh\n")
    lab.assert_no_leaks(job)


def test_a_job_is_confined_to_its_cpus(lab):
    assert lab.sbatch("nproc", "--cpus-per-task=1").stdout == "1\n"


def test_one_user_and_one_group_are_in_no_local_file(lab):
    assert lab.run(["srun", "id", "-Gn"], user="bob").stdout == "bob research\n"
    found = lab.run(["grep", "-E", "^(bob|research):", "/etc/passwd", "/etc/group"])
    assert (found.returncode, found.stdout) == (1, "")


def test_each_node_has_a_run_folder_of_its_own(lab):
    lab.output(["touch", "/run/slurm-tee/mark"], node="sev1")
    assert not (lab.paths.run_dir("sev2") / "mark").exists()
    (lab.paths.run_dir("sev1") / "mark").unlink()


def test_the_machine_sees_none_of_its_accounts_or_temporary_files(lab):
    file = Path(lab.run(["mktemp"]).stdout.strip())
    assert (lab.paths.tmp / file.name).exists()
    assert not file.exists()
    assert ":42001:" not in Path("/etc/passwd").read_text()


def test_has_an_address_but_no_way_out(lab):
    routes = lab.output(["ip", "-4", "route"]).splitlines()
    assert [route.split()[0] for route in routes] == ["192.0.2.0/24"]
    assert lab.output(["hostname", "-i"]).strip() == ADDRESS


def test_a_running_job_outlives_its_slurmd(lab):
    job = lab.submit("echo waiting; until [ -e go ]; do sleep 0.05; done")
    job.wait_for_output("waiting")
    lab.stop("plain1", how=signal.SIGKILL)
    lab.start()
    (job.folder / "go").touch()
    assert job.wait().state == "COMPLETED"


def test_a_change_to_slurm_conf_is_undone(lab):
    with lab.changed("slurm.conf", replace={"KillWait=5": "KillWait=7"}):
        assert "= 7 sec" in lab.output(["sh", "-c", "scontrol show config | grep ^KillWait"])
    assert "= 5 sec" in lab.output(["sh", "-c", "scontrol show config | grep ^KillWait"])


def test_slurmrestd_submits_as_the_caller(lab):
    reply = lab.rest_submit("#!/bin/sh\nid -un\n", user="bob")
    assert lab.job(reply["job_id"]).wait().stdout == "bob\n"


def test_the_leak_check_sees_a_running_job(lab):
    job = lab.submit("echo running; exec sleep 1000").wait_for_output("running")
    assert any(leak.endswith(": sleep 1000") for leak in lab.leaks(job))
    assert any(leak.startswith("path /sys/fs/cgroup/") for leak in lab.leaks(job))
    job.cancel().wait()
    lab.assert_no_leaks(job)


def test_the_leak_check_sees_sockets_mounts_and_state(lab):
    job = lab.sbatch("true")
    state = f"/run/slurm-tee/job-{job.id}"
    lab.output(["mount", "--mkdir", "-t", "tmpfs", "none", state], node="sev1")
    serve = f"import socket; s = socket.socket(socket.AF_UNIX); s.bind('{state}/s'); input()"
    server = lab.popen(["python3", "-c", serve], root=True, node="sev1", stdin=subprocess.PIPE)
    wait_for(lambda: f"socket {state}/s" in lab.leaks(job), "the socket")
    server.communicate(b"\n")
    with pytest.raises(AssertionError):
        lab.assert_no_leaks(job, timeout=0)
    assert f"mount {state}" in lab.leaks(job)
    assert f"path {lab.paths.run_dir('sev1')}/job-{job.id}" in lab.leaks(job)
    lab.output(["umount", state], node="sev1")
    os.rmdir(lab.paths.run_dir("sev1") / f"job-{job.id}")
    lab.assert_no_leaks(job)


def test_a_drained_node_is_noticed_and_put_back(lab):
    lab.output(["scontrol", "update", "NodeName=plain1", "State=DRAIN", "Reason=on purpose"])
    with pytest.raises(AssertionError, match="out of service"):
        lab.tidy(keep=set())
    assert lab.node("plain1")["State"] == "IDLE"


def test_a_failures_report_has_what_the_daemons_logged_meanwhile(tmp_path):
    (tmp_path / "test_it.py").write_text(FAILS_IN_A_LAB)
    env = {"PYTHONPATH": ":".join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "-p", "conftest", f"--basetemp={tmp_path}/tmp"]
    report = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "MEANWHILE" in report
    assert "EARLIER" not in report


def test_a_change_to_tee_conf_is_applied_and_undone(lab):
    applied = lab.paths.conf_dir / "applied/node.ini"
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\nboot_timeout = 123"}):
        assert "boot_timeout=123" in applied.read_text()
    assert "boot_timeout=123" not in applied.read_text()


def test_the_service_is_running(lab):
    get = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:6828/metrics').status)"
    assert lab.output(["python3", "-c", get]) == "200\n"
