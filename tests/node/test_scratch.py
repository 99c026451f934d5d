"""--tmp: temporary data on a disk that the host can't read."""

from pathlib import Path

import pytest

from node.processes import pid_of
from parity.compare import GUEST


@pytest.fixture
def disks(lab):
    with lab.changed("slurm.conf", replace={"RealMemory=8192": "RealMemory=8192 TmpDisk=99999999"}):
        yield


def test_scratch_holds_more_than_memory_and_is_encrypted(lab, disks):
    script = """
        yes MARKER | head -c 150M >/tmp/big; sync /tmp/big; sha1sum </tmp/big
        df --output=size -BM /tmp | tail -1; echo ready; sleep 1000"""
    job = lab.submit(script, *GUEST, "--mem=64M", "--tmp=160M").wait_for_output("ready")
    digest, size, _ = job.stdout.splitlines()
    assert digest + "\n" == lab.output(["sh", "-c", "yes MARKER | head -c 150M | sha1sum"])
    assert 160 <= int(size.strip("M ")) <= 200

    qemu = pid_of(lab, job, "qemu-system-x86")
    disk = Path(f"/proc/{qemu}/root/run/slurm-tee/job-{job.id}/private/scratch")
    assert disk.stat().st_nlink == 0
    content = disk.read_bytes()
    assert len(content) - content.count(0) > 140 << 20
    assert b"MARKER" not in content
    assert b"lost+found" not in content
    job.cancel().wait()
    lab.assert_no_leaks(job)
    assert list(lab.paths.tmp.glob("*scratch*")) == []


@pytest.mark.parametrize(
    ("folder", "size", "cause"),
    [
        ("/tmp", "90T", "MiB aside in /tmp"),
        ("/dev/shm", "10M", "--tmp needs a disk"),
        ("/absent", "10M", "scratch disk in /absent: No such file"),
    ],
)
def test_without_room_for_it_the_job_fails_before_it_starts(lab, disks, folder, size, cause):
    with lab.changed("tee.conf", replace={"[guest]": f"[guest]\nscratch = {folder}"}):
        job = lab.sbatch("echo ran", *GUEST, f"--tmp={size}")
    assert (job.state, job.stdout) == ("FAILED", "")
    assert cause in job.stderr
