"""The job's user gains nothing, and other users reach nothing."""

import re
from pathlib import Path

import pytest

from node.processes import job_folder, pid_of
from parity.compare import GUEST, hold, run_step

CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
# PTRACE_SEIZE, which leaves the process running if it succeeds.
ATTACH = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0))"


def status(pid, field):
    return re.search(rf"{field}:[ \t]*(.*)", Path(f"/proc/{pid}/status").read_text())[1].split()


def inside_lab(pid):
    return status(pid, "NSpid")[-2]


@pytest.mark.parametrize("name", ["qemu-system-x86", "tee-hypervisor", "tee-files", "tee-guest"])
def test_the_user_cannot_look_into_our_processes(lab, guest, name):
    pid = pid_of(lab, guest, name)
    assert set(status(pid, "Uid")) == {str(guest.folder.stat().st_uid)}
    assert int(status(pid, "CapEff")[0], 16) == 0
    assert lab.run(["python3", "-c", ATTACH, inside_lab(pid)]).stdout == "-1\n"
    assert lab.run(["python3", "-c", ATTACH, inside_lab(pid)], root=True).stdout == "0\n"
    for part in "mem", "root/etc/passwd", "fd/0":
        denied = lab.run(["head", "-c0", f"/proc/{inside_lab(pid)}/{part}"])
        assert "Permission denied" in denied.stderr


def test_the_monitor_and_the_channels_are_out_of_reach(lab, guest):
    qemu = pid_of(lab, guest, "qemu-system-x86")
    folder = f"/run/slurm-tee/job-{guest.id}"
    private = Path(f"/proc/{qemu}/root{folder}/private")
    monitor = next(private.glob("**/monitor.sock")).relative_to(private)
    assert list((job_folder(lab, guest) / "private").iterdir()) == []
    for path in (
        f"{folder}/private/{monitor}",
        f"/proc/{inside_lab(qemu)}/root{folder}/private/{monitor}",
        f"{folder}/channels/console",
    ):
        assert (
            "Permission denied" in lab.run(["python3", "-c", CONNECT, path], node=guest.node).stderr
        )


def test_only_the_user_reaches_the_tasks_socket(lab, guest):
    argv = ["python3", "-c", CONNECT, f"/run/slurm-tee/job-{guest.id}/tasks"]
    assert lab.run(argv, node=guest.node).returncode == 0
    assert "Permission denied" in lab.run(argv, node=guest.node, user="bob").stderr


def test_nonsense_on_the_tasks_socket_harms_no_task(lab, guest):
    script = f"""
import socket, struct
too_short, not_for_relays = struct.pack("3I", 6, 0, 8), struct.pack("3I", 18, 0, 0)
for message in b"\\xff" * 64, too_short, not_for_relays:
    s = socket.socket(socket.AF_UNIX)
    s.connect("/run/slurm-tee/job-{guest.id}/tasks")
    s.sendall(message)
    while s.recv(100): pass"""
    lab.run(["python3", "-c", script], node=guest.node, check=True)
    assert run_step(lab, guest, "echo alive")["stdout"] == "alive\n"


def test_a_task_is_not_root_in_the_guest(lab, guest):
    script = "cat /dev/vport*; dmesg >/dev/null; echo max >/sys/fs/cgroup/job/memory.max"
    script += "; grep ' / ' /proc/mounts | grep -c nosuid; kill -0 1"
    done = run_step(lab, guest, script)
    assert done["stderr"].count("Permission denied") >= 4
    assert done["stdout"] == "1\n"
    assert done["status"] == 1


def test_a_granted_device_is_qemus_alone(lab, guest):
    if not Path("/dev/kvm").exists():
        pytest.skip("this machine has no /dev/kvm to grant")
    qemu = pid_of(lab, guest, "qemu-system-x86")
    granted = Path(f"/proc/{qemu}/root/dev/kvm").stat()
    assert (granted.st_mode & 0o777, granted.st_gid) == (0o660, int(status(qemu, "Gid")[0]))
    assert granted.st_gid != Path("/dev/kvm").stat().st_gid
    for path in (
        f"/proc/{inside_lab(qemu)}/root/dev/kvm",
        f"/run/slurm-tee/job-{guest.id}/private/kvm",
    ):
        assert "Permission denied" in lab.run(["head", "-c0", path], node=guest.node).stderr


def test_planted_links_do_not_steer_root(lab):
    victim = lab.folder("root")
    (victim / "file").write_text("untouched")
    (victim / "secret").write_text("secret")
    (victim / "secret").chmod(0o600)
    before = {path: path.stat() for path in [victim, *victim.iterdir()]}
    job = lab.submit(f"cat /tmp/secret; cat {victim}/secret; echo ready; sleep 1000", *GUEST, "-H")
    plant = f"""
        ln -s {victim}/secret /tmp/secret
        for place in /tmp /dev/shm /var/tmp ~ . /run/slurm-tee /run/slurm-tee/job-{job.id}; do
            for name in slurm-tee private record facts failure lock .cache .config .libvirt; do
                ln -sT {victim} $place/$name 2>&- && echo $place/$name
            done
        done"""
    planted = lab.run(["bash", "-c", plant], cwd=job.folder, node="sev1").stdout.split()
    lab.output(["scontrol", "update", f"JobId={job.id}", "ReqNodeList=sev1"])
    lab.output(["scontrol", "release", job.id])
    job.wait_for_output("ready")
    planted += lab.run(["bash", "-c", plant], cwd=job.folder, node="sev1").stdout.split()
    job.cancel().wait()
    lab.run(["rm", "/tmp/secret", *planted], cwd=job.folder, node="sev1", check=True)

    assert not [path for path in planted if path.startswith("/run/")]
    assert job.stdout == "ready\n"
    assert {path: path.stat()[:7] for path in before} == {p: s[:7] for p, s in before.items()}
    assert sorted(path.name for path in victim.iterdir()) == ["file", "secret"]
    assert (victim / "file").read_text() == "untouched"


def test_a_user_in_the_guests_group_is_refused(lab):
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\ngroup = research"}):
        job = lab.sbatch("echo ran", *GUEST)
    assert (job.state, job.stdout) == ("FAILED", "")
    assert "must have no members" in job.stderr


def test_launching_as_root_keeps_files_and_limits_the_users(lab):
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\nlaunch_as_root = yes"}):
        job = hold(lab, *GUEST)
    assert status(pid_of(lab, job, "qemu-system-x86"), "Uid")[0] == "0"
    assert "Permission denied" in run_step(lab, job, "cat /etc/shadow")["stderr"]
    job.cancel().wait()
    lab.assert_no_leaks(job)
