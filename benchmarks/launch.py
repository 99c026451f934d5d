"""From the supervisor's start to a job's first command, beside a guest that does nothing.

As root: /var/cache/slurm-tee-dev/venv/bin/python benchmarks/launch.py [--rounds N] [--uefi]

All three boot the same kernel with the same command line, firmware, memory and one CPU. The
do-nothing guest has a serial port and no other device, and its time ends when its init prints.
"""

import argparse
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from contextlib import nullcontext
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "contrib"), str(ROOT / "tests")]

from harness import Lab, wait_for  # noqa: E402
from labkit import cluster, layout  # noqa: E402
from node.processes import facts, pid_of  # noqa: E402

IDLE_INIT = """#include <unistd.h>
int main(void) { return write(1, "up\\n", 3) < 0 || pause(); }"""
TARGET = 1.25


def time_job(lab: Lab) -> tuple[float, ET.Element]:
    """Also returns the domain that the job ran in."""
    job = lab.submit("#!/bin/sh\n: >first; exec sleep 600", "--tee=sev", "--mem=512M")
    first = job.folder / "first"
    while not first.exists():
        time.sleep(0.05)  # asking Slurm would compete with the boot
    seconds = first.stat().st_mtime - facts(lab, job).getint("supervisor", "started_us") / 1e6
    state = f"/proc/{pid_of(lab, job, 'tee-hypervisor')}/root{layout.RUN_DIR}/job-{job.id}/private"
    domain = ET.parse(f"{state}/run/qemu/tee.xml").find("domain")
    assert domain is not None
    job.cancel().wait()
    return seconds, domain


class IdleGuest:
    def __init__(self, lab: Lab, like: ET.Element) -> None:
        self.lab = lab
        self.folder = lab.folder()
        (self.folder / "init.c").write_text(IDLE_INIT)
        lab.run(["gcc", "-static", "-Os", "-o", "init", "init.c"], cwd=self.folder, check=True)
        self.initrd = self.folder / "initrd.img"
        pack = "mkdir dev; mknod dev/console c 5 1; find init dev | cpio -o -H newc >initrd.img"
        lab.output(["sh", "-c", pack], cwd=self.folder)
        self.console = socket.create_server(str(self.folder / "console"), family=socket.AF_UNIX)
        self.console.settimeout(120)
        (self.folder / "console").chmod(0o666)
        self.kernel = like.findtext("os/kernel", "")
        self.cmdline = like.findtext("os/cmdline", "")
        self.firmware = like.findtext("os/loader", "")
        self.memory_kib = like.findtext("memory", "")
        self.kvm = like.get("type") == "kvm"
        self.cpu = str(next(like.iter("vcpupin")).get("cpuset"))

    def _time(self, argv: list[str]) -> float:
        start = time.monotonic()
        quiet = subprocess.DEVNULL
        process = self.lab.popen(["taskset", "-c", self.cpu, *argv], stdout=quiet, stderr=quiet)
        with self.console.accept()[0] as console, console.makefile("rb") as lines:
            next(line for line in lines if line.rstrip().endswith(b"up"))
            seconds = time.monotonic() - start
            os.kill(process.pid, signal.SIGTERM)
            lines.read()
        wait_for(lambda: process.poll() is not None, "the idle guest to end")
        return seconds

    def bare(self) -> float:
        argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none"]
        argv += ["-machine", "q35,smm=off,vmport=off", "-m", f"{self.memory_kib}K"]
        argv += ["-accel", "kvm", "-cpu", "host"] if self.kvm else ["-cpu", "max,la57=off"]
        argv += ["-bios", self.firmware] if self.firmware else []
        argv += ["-kernel", self.kernel, "-initrd", str(self.initrd), "-append", self.cmdline]
        return self._time([*argv, "-serial", f"unix:{self.folder}/console"])

    def through_libvirt(self) -> float:
        """With libvirt's own runner for the embedded driver, whose cache is warm after one run."""
        argv = [self.lab.paths.libexec_dir / "supervisor", "domain", f"--channels={self.folder}"]
        argv += [f"--firmware={self.firmware}", f"--memory={int(self.memory_kib) // 1024}"]
        domain = ET.fromstring(self.lab.output([*argv, f"--cpus={self.cpu}"]))
        devices = next(domain.iter("devices"))
        for device in list(devices):
            if device.tag in ("channel", "interface") or device.get("type") == "virtio-serial":
                devices.remove(device)
        next(domain.iter("initrd")).text = str(self.initrd)
        if self.kvm:
            domain.set("type", "kvm")
            next(domain.iter("cpu")).attrib = {"mode": "host-passthrough"}
        (self.folder / "domain.xml").write_bytes(ET.tostring(domain))
        settings = "mkdir -p root/etc; echo 'stdio_handler = \"file\"' >root/etc/qemu.conf"
        self.lab.run(["sh", "-c", settings], cwd=self.folder, check=True)
        runner = ["virt-qemu-run", f"--root={self.folder}/root", f"{self.folder}/domain.xml"]
        return self._time(runner)


def measure(lab: Lab, rounds: int) -> None:
    idle = IdleGuest(lab, time_job(lab)[1])
    idle.through_libvirt()
    runs = [(idle.bare(), idle.through_libvirt(), time_job(lab)[0]) for _ in range(rounds)]
    print("KVM, without SEV" if idle.kvm else "Software emulation: these are not hardware times")
    print(f"Firmware: {idle.firmware or 'QEMU default'}; median (least to most) of {rounds}")
    names = ("do-nothing guest, bare QEMU", "do-nothing guest, libvirt", "job's first command")
    for name, times in zip(names, zip(*runs, strict=True), strict=True):
        print(f"{name:30}{statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f})")
    for name, baseline in ("bare QEMU", 0), ("libvirt", 1):
        ratio = statistics.median(run[2] / run[baseline] for run in runs)
        print(f"{'job / ' + name:30}{ratio:6.2f}" + f" (target {TARGET})" * baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--uefi", action="store_true", help="boot through OVMF, as SEV does")
    args = parser.parse_args()
    paths = layout.Layout(f"{layout.default_name()}-bench")
    try:
        lab = Lab(cluster.up(paths))
        uefi = lab.changed("tee.conf", replace={"firmware = default": ""})
        with uefi if args.uefi else nullcontext():
            measure(lab, args.rounds)
    finally:
        cluster.down(paths)


if __name__ == "__main__":
    main()
