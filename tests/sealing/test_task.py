"""How the carriers of several nodes end together. Each is a real process, with a mock guest."""

import os
import signal
import subprocess
import sys

import pytest

from harness import wait_for
from labkit.layout import CHECKOUT

# The guest's script runs until it is stopped, or until the file `done-RANK` exists.
CARRIER = """
import os, pathlib, sys, time
from slurm_tee_seal import task

class Guest:
    stopped = False

    def send(self, message):
        self.stopped = True

    def serve(self, own):
        (own / "running").touch()
        while not self.stopped and not os.path.exists("done-" + os.environ["SLURM_NODEID"]):
            time.sleep(0.01)
        return b"stopped" if self.stopped else b"completed"

task.Carrier = lambda *_: Guest()
task._launch = lambda *_: ""
task._await_port = lambda _: (None, [])
task._enter_job = lambda _: None
task.BEAT_SECONDS, task.SILENT_BEATS = 0.05, 40
sys.exit(task.main(pathlib.Path()))
"""
SILENCE_SECONDS = 2


@pytest.fixture
def carriers(owner, tmp_path):
    bundle = owner.pack("true", "--nodes", "2")
    env = {"PYTHONPATH": CHECKOUT / "sealing", "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2"}
    started = []
    try:
        # The later one first: with no supervisors, nothing else has them start together.
        for rank, step in [("1", "node"), ("0", "batch")]:
            argv = [sys.executable, "-c", CARRIER, tmp_path, step, bundle, "unused"]
            own = env | {"SLURM_NODEID": rank}
            started.append(
                subprocess.Popen(argv, cwd=tmp_path, env=own, stderr=subprocess.PIPE, text=True)
            )
            wait_for((tmp_path / f"slurm-1.sealed/node-{rank}/running").exists, "the script")
        yield started[::-1]
    finally:
        for process in started:
            with process:
                process.kill()


@pytest.mark.parametrize("first_ends", ["completed", "stopped"])
def test_a_killed_carrier_fails_the_job_and_is_named(carriers, tmp_path, first_ends):
    first, later = carriers
    if first_ends == "completed":
        (tmp_path / "done-0").touch()
    later.kill()
    assert first.wait(30) == 1
    assert "node-1: its carrier stopped answering" in first.stderr.read()
    assert (tmp_path / "slurm-1.sealed/node-0/ended").read_text() == first_ends


def test_a_signal_to_one_carrier_stops_every_node(carriers):
    first, later = carriers
    later.terminate()
    assert first.wait(30) == 1
    assert "node-0: stopped; node-1: stopped" in first.stderr.read()


def test_a_suspension_or_another_clock_loses_no_node(carriers, tmp_path):
    def outlasts_the_limit(process):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5 * SILENCE_SECONDS)

    first, later = carriers
    (tmp_path / "done-0").touch()
    for process in carriers:
        process.send_signal(signal.SIGSTOP)
    os.utime(tmp_path / "slurm-1.sealed/node-1", (0, 0))
    outlasts_the_limit(first)
    for process in carriers:
        process.send_signal(signal.SIGCONT)
    outlasts_the_limit(first)
    (tmp_path / "done-1").touch()
    assert (first.wait(30), later.wait(30)) == (0, 0)
