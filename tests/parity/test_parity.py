"""Each script runs as a step of a native job and of a guest's, and must do the same in both."""

import random
import subprocess
from pathlib import Path

import pytest

from harness import wait_for
from parity.cases import BROKEN, SCRIPTS
from parity.compare import GUEST, NATIVE, hold, run_step, step_argv

# bob and his groups are in no local file.
USER = "bob"


@pytest.fixture(scope="module")
def jobs(lab):
    # A second plain node, for the jobs that the scripts submit.
    with (
        lab.changed("slurm.conf", replace={"Nodes=plain1 ": "Nodes=plain1,sgx1 "}),
        lab.shared(hold, *NATIVE, "-n2", "--mem=1G", user=USER) as native,
        lab.shared(hold, *GUEST, "-n2", "--mem=1G", user=USER) as guest,
    ):
        yield [native, guest]


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_does_the_same(lab, jobs, name):
    native, guest = (run_step(lab, job, SCRIPTS[name], USER) for job in jobs)
    assert native["stdout"] or native["stderr"] or native["status"] or len(native["files"]) > 1
    assert not BROKEN.search(native["stderr"])
    assert guest == native


def test_binary_data_passes_both_ways(lab, jobs):
    data = random.Random(1).randbytes(5_000_000)
    done = lab.run(step_argv(jobs[1], "--unbuffered", "cat"), stdin=data, user=USER)
    assert done.stdout == data


def test_a_reader_that_waits_holds_the_writer_back(lab, jobs):
    folder = lab.folder(USER)
    script = "for i in $(seq 32); do head -c 1M /dev/zero; echo $i >progress; done"
    argv = step_argv(jobs[1], "bash", "-c", script)
    step = lab.popen(argv, user=USER, cwd=folder, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL)
    wait_for((folder / "progress").exists, "the first megabyte")
    # The same writer, started later and read at once, sets the pace that the first would keep.
    free = lab.run(argv, user=USER, cwd=lab.folder(USER), stdin=b"", check=True)
    assert len(free.stdout) == 32 << 20
    assert int((folder / "progress").read_text() or 0) < 32
    assert step.stdout.read() == bytes(32 << 20)


def test_a_closed_stdout_ends_the_writer(lab, jobs):
    hosts = "n" * 50 + "[1-60000]"
    script = f"set -o pipefail; scontrol show hostnames '{hosts}' | head -c2; echo $?"
    native, guest = (run_step(lab, job, script, USER) for job in jobs)
    assert guest == native
    assert native["stdout"] == "nn141\n"


def test_many_tasks_share_the_one_guest(lab, jobs):
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    argv = step_argv(jobs[1], "-n24", "--overcommit", "cat", boot_id)
    ids = lab.run(argv, user=USER, check=True).stdout.split()
    assert len(ids) == 24
    assert len(set(ids)) == 1
    assert ids[0] != boot_id.read_text().strip()
