"""What is tried inside the emulated host, in this order.

A check acts and looks, and returns what it saw as JSON's types. Tests outside judge that.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from harness.host_lab import NUMA_NODES, HostLab, report
from labkit import cgroups
from labkit.layout import LabError, Layout
from labkit.sandbox import wait_for

CHECKS = []
STAND_IN = "__x64_sys_getppid"
# Holds 16 MiB, and writes as much.
GUEST_SCRIPT = """#!/bin/sh
echo "$SLURM_TEE_KIND $(id -un) $(uname -r)"
dd if=/dev/zero of=/dev/null bs=16M count=1 status=none
echo result >result
echo waiting
until [ -e go ]; do sleep 1; done
"""


def check(function):
    CHECKS.append(function)
    return function


def _call_in(cgroup, calls):
    child = os.fork()
    if child == 0:
        try:
            cgroups.join(cgroup)
            for _ in range(calls):
                os.getppid()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


@check
def kprobe(lab):
    """Makes 3,000 calls under one cgroup, 500 in a second, and 7 in neither."""
    first, second = cgroups.ROOT / "first", cgroups.ROOT / "second"
    for folder in first, first / "step", second:
        folder.mkdir()
    asked = {"first": [first, STAND_IN], "second": [second, STAND_IN], "real": [first]}
    program = lab.paths.build / "count_calls"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    counters = {name: subprocess.Popen([program, *args], **pipes) for name, args in asked.items()}
    for counter in counters.values():
        counter.stdout.readline()
    for folder, calls in (first / "step", 3000), (second, 500), (cgroups.ROOT, 7):
        _call_in(folder, calls)
    for folder in first / "step", first, second:
        folder.rmdir()
    return {name: counter.communicate()[0].split() for name, counter in counters.items()}


def _submit_guest(lab, cpus):
    options = "--tee=sev", "--nodelist=sev1", f"--cpus-per-task={cpus}", "--mem=128M"
    return lab.submit(GUEST_SCRIPT, *options)


def _kernels_counts(statistics):
    names = "exits", "halt_exits", "io_exits", "irq_exits", "irq_window_exits"
    return {name: int((statistics / name).read_text()) for name in names}


def _stopped(process):
    statuses = [file.read_text() for file in process.glob("task/*/status")]
    return all("\tT (stopped)" in status for status in statuses)


@check
def killed_guest(lab):
    """A guest on all NUMA nodes is frozen as it boots, so its counts stand still, and killed."""
    job = _submit_guest(lab, NUMA_NODES)

    def under_way():
        found = lab.qemu()
        return found and min(map(_kernels_counts(found[1]).get, ["io_exits", "irq_exits"])) > 100

    lab.until(under_way, "its guest had made some exits", job)
    qemu, statistics = lab.qemu()
    cgroup, qemu = (qemu / "cgroup").read_text(), int(qemu.name)
    os.kill(qemu, signal.SIGSTOP)
    wait_for(lambda: _stopped(Path(f"/proc/{qemu}")), "QEMU to stop")
    kernel = _kernels_counts(statistics)
    os.kill(qemu, signal.SIGKILL)
    return lab.ending(job) | {"kernel": kernel, "cgroup": cgroup}


def _allow_for(condition):
    """A test outside says what it means if this never comes."""
    with contextlib.suppress(LabError):
        wait_for(condition, "it", 60)


def _placement(lab, *options):
    job = lab.submit("true", "--tee=sev", "--nodelist=sev1", f"-c{NUMA_NODES}", *options)
    folder = lab.paths.run_dir("sev1") / f"job-{job.id}"
    facts = folder / "facts"
    lab.until(lambda: facts.exists() and "running_ms" in facts.read_text(), "QEMU ran", job)
    qemu, statistics = lab.qemu()
    _allow_for(lambda: _kernels_counts(statistics)["exits"])
    regions = [
        {node: int(pages) for node, pages in re.findall(r" N(\d+)=(\d+)", line)}
        for line in (qemu / "numa_maps").read_text().splitlines()
    ]
    threads = {(task / "comm").read_text(): int(task.name) for task in qemu.glob("task/*")}
    vcpus = [threads[f"CPU {number}/KVM\n"] for number in range(NUMA_NODES)]
    cgroup = Path("/sys/fs/cgroup" + (qemu / "cgroup").read_text().strip().removeprefix("0::"))
    seen = {
        "pages": [region for region in regions if sum(region.values()) > 25_000],
        "vcpus": [sorted(os.sched_getaffinity(thread)) for thread in vcpus],
        "yielding": [os.sched_getscheduler(thread) == os.SCHED_IDLE for thread in vcpus],
        "charged": int((cgroup.parent / "memory.current").read_text()),
        "job": cgroup.parent.name,
    }
    if "--comment=control" in options:
        _allow_for((folder / "warning").exists)
        _allow_for(lambda: _kernels_counts(statistics)["halt_exits"])
    seen |= _kernels_counts(statistics)
    seen["warning"] = "".join(file.read_text() for file in folder.glob("warning"))
    return lab.ending(job.cancel()) | seen


@check
def placements(lab):
    """The guests take all their memory at once, as under SEV, and halt in their firmware."""
    firmware = lab.folder("root") / "halt.fd"
    firmware.write_bytes(b"\xf4" * 0x20000)
    template = lab.paths.data_dir / "templates/guest.xml"
    shipped = template.read_text()
    eager = '<memoryBacking><allocation mode="immediate" threads="1"/></memoryBacking>'
    ours = shipped.replace("<os>", f'{eager}<os><loader type="rom">{firmware}</loader>')
    try:
        lab.output(["scontrol", "update", "PartitionName=sev", "OverSubscribe=YES:2"])
        template.write_text(re.sub(r"(?s)<numatune.*</numatune>", "", ours))
        seen = {"control": _placement(lab, "--mem=512M", "--comment=control")}
        template.write_text(ours)
        lab.output(["scontrol", "update", "PartitionName=sev", "OverSubscribe=NO"])
        for policy in "interleave", "mirror":
            seen[policy] = _placement(lab, "--mem=512M", f"--tee-numa={policy}")
        return seen
    finally:
        template.write_text(shipped)


@check
def plain_job(lab):
    """Its slurmd is killed and started again while it runs."""
    script = 'echo "$1 $LAB_TASK_PROLOG $(nproc)"; echo oh >&2; until [ -e go ]; do sleep 1; done'
    job = lab.submit(f"{script}; exit 3", "--cpus-per-task=1", args=["a b"])
    lab.until_printed(job, "\n")
    lab.stop("plain1", how=signal.SIGKILL)
    lab.start()
    (job.folder / "go").touch()
    return lab.ending(job)


@check
def cancelled_job(lab):
    job = lab.submit("echo running; exec sleep 1000")
    lab.until_printed(job, "running")
    while_running = lab.leaks(job)
    return lab.ending(job.cancel()) | {"while_running": while_running}


@check
def profiled_job(lab):
    """Makes 100,000 system calls, and then goes over its memory."""
    dd = "dd if=/dev/zero of=/dev/null"
    script = f"#!/bin/sh\n{dd} bs=1 count=50000\n{dd} bs=200M count=1\n"
    return lab.ending(lab.submit(script, "--tee-profile", "--mem=128M"))


def _is_qemu(name):
    with contextlib.suppress(OSError):
        return name.read_text().startswith("qemu")


@check
def sev_job(lab):
    """The one guest that boots to the end. It does without KVM, under which it would stall."""
    lab.output(["rm", "/dev/kvm"])
    job = _submit_guest(lab, 1)
    lab.until_printed(job, "waiting")
    (qemu,) = (name.parent for name in Path("/proc").glob("[0-9]*/comm") if _is_qemu(name))
    cgroup = (qemu / "cgroup").read_text()
    (job.folder / "go").touch()
    return lab.ending(job) | {"cgroup": cgroup, "result": (job.folder / "result").read_text()}


def lab_down(lab):
    drained, parents = lab.out_of_service(), lab.sandbox.cgroups
    before = [str(parent) for parent in parents if parent.exists()]
    lab.sandbox.stop()
    after = [str(parent) for parent in parents if parent.exists()]
    return {"unified": cgroups.unified(), "drained": drained, "before": before, "after": after}


if __name__ == "__main__":
    host_lab = HostLab(Layout(sys.argv[1]))
    for each in *CHECKS, lab_down:
        report(each, host_lab)
