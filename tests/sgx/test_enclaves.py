"""With emulation off, a job's state depends on what the device said to its programs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from sgx.rig import SGX, configured, srun

DEVICE = "/dev/sgx_enclave"
NO_ENCLAVE = "the job never created an enclave"


@pytest.fixture(scope="module", autouse=True)
def _no_emulation(lab):
    with configured(lab, emulation=False):
        yield


@pytest.fixture
def driver(lab):
    """A device that accepts enclaves. Returns a function for the ioctls that it has been given."""
    program = Path(__file__).with_name("driver.py")
    argv = [sys.executable, "-IS", program, DEVICE]
    process = lab.popen(argv, root=True, node="sgx1", stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"mounted\n"
    yield lambda: [("create", "add", "init")[int(n)] for n in process.stdout.read1().split()]
    lab.output(["umount", "--lazy", DEVICE], node="sgx1")


def counts(lab, job):
    enclave = job.observation()["enclave"]
    return enclave["created"]["value"], enclave["debug"]["value"]


def test_every_short_enclave_is_counted_once(lab, driver):
    script = """
        srun -n1 true; enclave; srun -n2 enclave; (env -i /bin/enclave debug &) | cat
        for i in {1..16}; do enclave & done >/dev/null; wait; echo $SLURM_TEE_PROTECTION"""
    job = lab.sbatch(script, *SGX, "-n2")
    assert (job.state, job.stdout) == (
        "COMPLETED",
        "the device accepted an enclave\n" * 4 + "sgx\n",
    )
    assert sorted(driver()) == ["create"] * 20 + ["init"] * 20
    assert counts(lab, job) == (20, 1)


@pytest.mark.parametrize(("kind", "debug"), [("debug", 2), ("production", 0)])
def test_only_a_job_without_debug_enclaves_is_called_protected(lab, driver, kind, debug):
    job = lab.sbatch(f"enclave {kind}; enclave {kind}", *SGX)
    assert (job.state, counts(lab, job)) == ("COMPLETED", (2, debug))
    assert job.stderr.count("NOT PROTECTED: a debug enclave") == bool(debug)
    shown = lab.run(["stee", "report", job.id]).stdout
    assert re.search(r"Protection: +(\w+)", shown)[1] == ("NOT" if debug else "sgx")


def test_a_job_whose_enclave_the_device_did_not_accept_fails(lab):
    job = lab.sbatch("enclave", *SGX)
    assert (job.state, job.stdout) == ("FAILED", "mapped a stand-in for the SGX device\n")
    assert NO_ENCLAVE in job.stderr
    assert counts(lab, job) == (0, 0)
    assert "NOT PROTECTED" in lab.run(["stee", "report", job.id]).stdout


def test_a_job_without_an_enclave_keeps_an_exit_status_of_its_own(lab, driver):
    done = srun(lab, "exit 7")
    assert done.returncode == 7
    assert NO_ENCLAVE in done.stderr


def test_a_task_that_ends_before_the_others_start_is_not_failed(lab, driver):
    folder = lab.folder()
    prolog = lab.paths.slurm_etc / "task-prolog"
    before = prolog.read_text()
    wait = (
        f"until [ -e {folder}/first ] && ! [ -e /proc/$(cat {folder}/first) ]; do sleep 0.1; done"
    )
    prolog.write_text(f'{before}if [ "$SLURM_PROCID" = 1 ]; then {wait}; fi\n')
    try:
        script = "if [ $SLURM_PROCID = 0 ]; then echo $PPID >p; mv p first; else enclave; fi"
        done = srun(lab, script, "-n2", cwd=folder)
    finally:
        prolog.write_text(before)
    assert (done.returncode, done.stdout) == (0, "the device accepted an enclave\n"), done.stderr


def test_a_sensitive_job_can_not_start_a_debug_enclave_whatever_its_image_claims(lab, driver):
    done = srun(lab, "enclave debug; echo $?; enclave", "--sensitivity=high")
    assert (done.returncode, done.stdout) == (0, "1\nthe device accepted an enclave\n")
    assert "a debug enclave was refused" in done.stderr
    assert driver() == ["create", "init"]
