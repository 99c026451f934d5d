"""Large reads, writes and output, which go through the window and not through the ports."""

import hashlib
import random
import subprocess
from contextlib import contextmanager

import pytest

from node.processes import job_folder
from parity.compare import GUEST, hold, step_argv

MIB = 1 << 20
READ, WRITTEN = 2, 6  # of the sector counts in a disk's statistics
# More at once than there are slots, in blocks that are no whole pages.
COPIES = """for n in {0..11}; do dd if=in$n of=out$n bs=$((300001 + n * 99991)) status=none & done
    wait"""


@contextmanager
def traffic(lab, job):
    """Gives the MiB that crossed the window, by direction, once the block has ended."""

    def counts():
        argv = step_argv(job, "sh", "-c", "cat /sys/block/vda/stat || yes 0 | head")
        return [int(field) * 512 / MIB for field in lab.run(argv, check=True).stdout.split()]

    before, moved = counts(), {}
    yield moved
    after = counts()
    moved |= {way: after[way] - before[way] for way in (READ, WRITTEN)}


def copy_files(lab, job):
    folder, chance = lab.folder(), random.Random(1)
    contents = [chance.randbytes(chance.randrange(4 * MIB, 6 * MIB)) for _ in range(12)]
    for number, content in enumerate(contents):
        (folder / f"in{number}").write_bytes(content)
    lab.run(step_argv(job, "bash", "-c", COPIES), cwd=folder, check=True)
    assert [(folder / f"out{n}").read_bytes() == c for n, c in enumerate(contents)] == [True] * 12


def print_files(lab, job):
    """Two streams at once, which compete for the slots."""
    folder = lab.folder()
    script = """for stream in 1 2; do
        head -c 12000001 /dev/urandom >/tmp/$stream; sha1sum </tmp/$stream >sum$stream; done
        dd if=/tmp/1 bs=700001 status=none & dd if=/tmp/2 bs=1M status=none >&2
        wait; rm /tmp/[12]"""
    argv = step_argv(job, "--unbuffered", "--output=1", "--error=2", "bash", "-c", script)
    lab.run(argv, cwd=folder, check=True)
    for stream in "12":
        printed = (folder / stream).read_bytes()[-12000001:]
        assert hashlib.sha1(printed).hexdigest() in (folder / f"sum{stream}").read_text()


def test_files_cross_it_whole(lab, guest):
    with traffic(lab, guest) as moved:
        copy_files(lab, guest)
    assert moved[READ] > 10 and moved[WRITTEN] > 10


def test_output_crosses_it_whole(lab, guest):
    with traffic(lab, guest) as moved:
        print_files(lab, guest)
    assert moved[WRITTEN] > 3


def test_the_ports_take_over_when_it_cannot_be_written(lab):
    job = hold(lab, *GUEST)
    window = job_folder(lab, job) / "channels/window"
    if subprocess.run(["chattr", "+i", window]).returncode:
        pytest.skip("the lab's file system can't make a file immutable")
    try:
        copy_files(lab, job)
        print_files(lab, job)
        assert not window.read_bytes().strip(b"\0")
    finally:
        subprocess.run(["chattr", "-i", window], check=True)
