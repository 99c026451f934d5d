"""contrib/lab as people type it, on a second lab beside the fixture's."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from labkit.layout import CHECKOUT, Layout, default_name
from labkit.sandbox import Sandbox, wait_for

pytestmark = pytest.mark.lab

NAME = f"{default_name()}-cli"
ENV = os.environ | {"SLURM_TEE_LAB": NAME}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy that can be edited, where ordinary users can't read it."""
    copy = tmp_path_factory.mktemp("private") / "checkout"
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", ".*cache"))
    copy.parent.chmod(0o700)
    return copy


@pytest.fixture(scope="module")
def command(checkout):
    def run(*argv, **options):
        argv = [checkout / "contrib/lab", *argv]
        return subprocess.run(argv, env=ENV, capture_output=True, text=True, **options)

    started = run("up")
    assert started.returncode == 0, started.stderr
    yield run
    run("down")
    shutil.rmtree(Layout(NAME).root)


def test_run_passes_stdio_and_status_through(command):
    done = command("run", "sh", "-c", "cat; id -un >&2; exit 7", input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in\n", "alice\n")
    assert command("run", "--root", "id", "-un").stdout == "root\n"
    assert command("run", "sh", "-c", "kill $$").returncode == 128 + signal.SIGTERM
    assert command("run", "nonsense").returncode == 127


def test_run_passes_a_signal_on(command, checkout):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    argv = [checkout / "contrib/lab", "run", "sh", "-c", script]
    with subprocess.Popen(argv, env=ENV, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 9


def test_two_labs_keep_their_jobs_apart(command, lab):
    job = lab.submit("echo waiting; until [ -e go ]; do sleep 0.05; done")
    job.wait_for_output("waiting")
    assert command("run", "squeue", "--noheader", check=True).stdout == ""
    cgroups = command("run", "srun", "find", "/sys/fs/cgroup/", "-name", "job_*", check=True)
    own = {Path(line).name for line in cgroups.stdout.split()}
    assert len(own) == 1
    (job.folder / "go").touch()
    assert job.wait().state == "COMPLETED"


def test_up_again_builds_only_what_changed(command, checkout):
    first = Sandbox(Layout(NAME)).pid
    assert "building" not in command("up", check=True).stderr
    with (checkout / "predictor/slurm_tee/__init__.py").open("a") as source:
        source.write('__version__ = "edited"\n')
    command("up", check=True)
    assert command("run", "srun", "stee", "--version").stdout == "stee edited\n"
    assert Sandbox(Layout(NAME)).pid == first


def test_down_ends_even_a_suspended_job_and_can_be_repeated(command):
    job = command("run", "sbatch", "--parsable", "--wrap=touch began; sleep 1000").stdout.strip()
    command("run", "sh", "-c", "until [ -e began ]; do sleep 0.05; done")
    command("run", "--root", "scontrol", "suspend", job, check=True)
    cgroups = Sandbox(Layout(NAME)).cgroups
    assert all(map(Path.exists, cgroups))
    assert [command("down").returncode for _ in range(2)] == [0, 0]
    assert not any(map(Path.exists, cgroups))
    assert "start it with contrib/lab up" in command("run", "true").stderr
    command("up", check=True)


def test_up_recovers_from_a_killed_lab(command):
    sandbox = Sandbox(Layout(NAME))
    os.kill(sandbox.pid, signal.SIGKILL)
    wait_for(lambda: not sandbox.running, "the lab to die")
    command("up", check=True)
    assert command("run", "srun", "hostname").stdout == "plain1\n"


def test_a_name_that_is_a_path_is_refused():
    argv = [CHECKOUT / "contrib/lab", "down"]
    env = ENV | {"SLURM_TEE_LAB": "a/b"}
    refused = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "can't name a lab" in refused.stderr
