"""The guests that ours is measured against. They run inside the lab, on the job's CPU."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import Lab
from labkit.layout import CACHE

TCG = ["-accel", "tcg,tb-size=128", "-cpu", "max,la57=off,erms=off,fsrm=off"]
KEPT = CACHE / "benchmarks"


@dataclass(frozen=True)
class Shape:
    """What a rival copies from one of our guests."""

    cpu: str
    memory_mib: int
    kernel: str
    cmdline: str
    firmware: str
    kvm: bool

    def start(self, lab: Lab, argv: list[str], **options: object) -> subprocess.Popen[bytes]:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return lab.popen(["taskset", "-c", self.cpu, *argv], **quiet | options)

    def qemu(self) -> list[str]:
        argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none"]
        argv += ["-machine", "q35,smm=off,vmport=off", "-m", f"{self.memory_mib}M"]
        argv += ["-accel", "kvm", "-cpu", "host"] if self.kvm else TCG
        return argv + (["-bios", self.firmware] if self.firmware else [])


def listen(path: Path) -> socket.socket:
    server = socket.create_server(str(path), family=socket.AF_UNIX)
    server.settimeout(120)
    path.chmod(0o666)
    return server
