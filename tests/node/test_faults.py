"""Whatever breaks, the job's state is true, nothing is left, and the node stays in service."""

import os
import random
import shutil
import signal
from contextlib import suppress
from functools import partial

import pytest

from harness import wait_for
from node.processes import facts, job_folder, job_processes, pid_of
from parity.compare import GUEST, NATIVE

ON_SEV1 = (*GUEST, "--nodelist=sev1")
WAITING = "echo ready; sleep 1000"


def assert_failed(lab, job, cause):
    job.wait()
    assert job.state == "FAILED"
    assert cause in job.stderr
    lab.assert_no_leaks(job)
    assert lab.out_of_service() == {}


def assert_next_job_runs(lab):
    assert lab.sbatch("echo ran", *ON_SEV1).stdout == "ran\n"


def start(lab, stage, script=WAITING):
    """A job that is running, or one whose guest is held still in the middle of its boot."""
    job = lab.submit(script, *ON_SEV1, "--no-requeue")
    if stage == "running":
        return job.wait_for_output("ready")
    wait_for(
        lambda: job.state == "RUNNING" and facts(lab, job).has_option("hypervisor", "running_ms"),
        "QEMU",
    )
    os.kill(pid_of(lab, job, "qemu-system-x86"), signal.SIGSTOP)
    pid_of(lab, job, "relay")
    return job


def with_guest_setting(lab, line):
    return lab.changed("tee.conf", replace={"firmware = default": line})


CAUSES = {
    "qemu-system-x86": "QEMU was killed",
    "supervisor": "supervisor was killed",
    "tee-hypervisor": "libvirt ended: Killed",
    "tee-guest": "router for tasks ended: Killed",
    "tee-files": "file server ended: Killed",
    "tee-commands": "Slurm commands ended: Killed",
}


@pytest.mark.parametrize("stage", ["booting", "running"])
@pytest.mark.parametrize("victim", CAUSES)
def test_a_killed_part_fails_the_job(lab, victim, stage):
    job = start(lab, stage)
    os.kill(pid_of(lab, job, victim), signal.SIGKILL)
    assert_failed(lab, job, CAUSES[victim])


@pytest.mark.parametrize("stage", ["booting", "running"])
def test_a_killed_relay_counts_as_a_killed_task(lab, stage):
    job = start(lab, stage)
    os.kill(pid_of(lab, job, "relay"), signal.SIGKILL)
    assert (job.wait().state, job.signal) == ("FAILED", signal.SIGKILL)
    lab.assert_no_leaks(job)


@pytest.mark.parametrize("stage", ["booting", "running"])
@pytest.mark.parametrize("step", ["batch", "extern"])
def test_a_killed_slurmstepd_leaves_no_guest(lab, step, stage):
    job = start(lab, stage)
    ours = {*CAUSES, "relay", "collect"}
    wait_for(lambda: ours <= job_processes(lab, job).keys(), "our processes to start")
    os.kill(pid_of(lab, job, step), signal.SIGKILL)
    # Slurm notices no more than it would in a native job, and leaves that step's own processes.
    job.cancel().wait()
    assert job.state in ("CANCELLED", "FAILED")
    wait_for(lambda: not ours & job_processes(lab, job).keys(), "our processes to end")
    assert not job_folder(lab, job).exists()
    remove_what_slurmstepd_left(lab, job)
    lab.assert_no_leaks(job)


def remove_what_slurmstepd_left(lab, job):
    for pid in job_processes(lab, job).get("sleep", ()):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not job_processes(lab, job), "the extern step's sleep to end")
    for root in lab.sandbox.cgroups:
        for cgroup in list(root.glob(f"**/job_{job.id}")):
            assert not (cgroup / "tee").exists()
            wait_for(partial(removed, cgroup), f"{cgroup} to empty")


def removed(cgroup):
    """A process that is ending keeps its cgroup busy for a moment."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not cgroup.exists()


@pytest.mark.parametrize("stage", ["booting", "running"])
def test_the_job_outlives_slurmd(lab, stage):
    job = start(lab, stage, "echo ready; until [ -e go ]; do sleep 0.1; done; srun echo step")
    lab.stop("sev1", how=signal.SIGKILL)
    os.kill(pid_of(lab, job, "qemu-system-x86"), signal.SIGCONT)
    lab.start()
    (job.folder / "go").touch()
    assert (job.wait().state, job.stdout) == ("COMPLETED", "ready\nstep\n")
    lab.assert_no_leaks(job)


def test_a_cancel_during_boot_leaves_nothing(lab):
    job = start(lab, "booting").cancel().wait()
    assert job.state == "CANCELLED"
    lab.assert_no_leaks(job)


@pytest.mark.slow
def test_a_guest_that_hangs_does_not_hold_the_node(lab):
    job = start(lab, "running")
    os.kill(pid_of(lab, job, "qemu-system-x86"), signal.SIGSTOP)
    assert job.cancel().wait().state == "CANCELLED"
    lab.assert_no_leaks(job)


def test_a_panic_is_reported(lab):
    # Only root can make the guest's kernel panic.
    job = lab.submit("echo c >/proc/sysrq-trigger; sleep 1000", *ON_SEV1, user="root")
    assert_failed(lab, job, "Kernel panic")
    assert_next_job_runs(lab)


def test_an_image_that_cannot_boot_fails_the_job_with_the_cause(lab):
    image = lab.folder("root")
    shutil.copy(lab.paths.lib_dir / "guest/vmlinuz", image)
    with with_guest_setting(lab, f"firmware = default\nimage = {image}"):
        assert_failed(lab, lab.submit("echo ran", *GUEST), "run `stee image build`")
        (image / "initrd.img").write_bytes(bytes(512))
        assert_failed(lab, lab.submit("echo ran", *GUEST), "Kernel panic")


def test_firmware_that_hangs_fails_the_job_at_the_boot_timeout(lab):
    firmware = lab.folder("root") / "halt.fd"
    firmware.write_bytes(b"\xf4" * 0x20000)
    with with_guest_setting(lab, f"firmware = {firmware}\nboot_timeout = 5"):
        assert_failed(lab, lab.submit("echo ran", *GUEST), "did not start within 5 seconds")


@pytest.mark.parametrize(
    ("protection", "cause"), [("sev-snp", "sev-snp"), ("sme", "sme is not active")]
)
def test_without_hardware_or_emulation_nothing_runs(lab, protection, cause):
    real = f"[partition sev]\nprotection = {protection}\n[partition sgx]\nprotection = none"
    with lab.changed("tee.conf", text=real):
        job = lab.sbatch("echo ran", "--partition=sev")
    assert_failed(lab, job, cause)
    assert job.stdout == ""


def test_a_full_state_disk_fails_the_job_and_not_the_next(lab):
    run = "/run/slurm-tee"
    lab.output(["mount", "-t", "tmpfs", "-o", "size=4k,mode=755", "tmpfs", run], node="sev1")
    try:
        lab.output(["fallocate", "--length=4096", f"{run}/filler"], node="sev1")
        assert_failed(lab, lab.submit("echo ran", *ON_SEV1), "is full")
        assert lab.output(["ls", run], node="sev1") == "filler\n"
    finally:
        lab.output(["umount", run], node="sev1")
    assert_next_job_runs(lab)


def test_state_left_by_a_crash_does_not_stop_the_requeued_job(lab):
    first = start(lab, "running")
    second = lab.submit("echo ran", *ON_SEV1, "--hold")
    stale = lab.paths.run_dir("sev1") / f"job-{second.id}"
    lab.output(["cp", "--archive", job_folder(lab, first), stale])
    first.cancel().wait()
    (stale / "failure").write_text("an old cause")
    lab.output(["scontrol", "release", second.id])
    assert (second.wait().state, second.stdout) == ("COMPLETED", "ran\n")
    lab.assert_no_leaks(second)


def test_a_damaged_capability_cache_is_replaced(lab):
    cache = lab.paths.run_dir("sev1") / "qemu-capabilities-emulated"
    cache.write_text("<qemuCaps><emul")
    assert_next_job_runs(lab)
    assert cache.read_text().rstrip().endswith("</qemuCaps>")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_soak_with_random_cancels_leaks_nothing(lab):
    chance = random.Random(7)
    scripts = {"echo ran": "COMPLETED", "echo ran; exit 1": "FAILED", "srun echo ran": "COMPLETED"}
    before = set(lab.leaks())
    for _ in range(50):
        batch = []
        for _ in range(4):
            script, where = chance.choice([*scripts]), chance.choice([GUEST, NATIVE])
            polls = chance.choice([None, 0, 5, 20, 60])
            batch.append((lab.submit(script, *where), scripts[script], polls))
        for job, _, polls in batch:
            if polls is not None and not any(job.ended() for _ in range(polls)):
                lab.run(["scancel", job.id])
        for job, state, polls in batch:
            ran = (job.wait().state, job.stdout) == (state, "ran\n")
            assert ran or (polls is not None and job.state == "CANCELLED"), (job, job.stderr)
    wait_for(lambda: set(lab.leaks()) <= before, "the last remains to go")
    assert_next_job_runs(lab)
