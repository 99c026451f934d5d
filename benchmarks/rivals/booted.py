"""Guests that are timed until they print a line on their serial port."""

import subprocess
import time
import xml.etree.ElementTree as ET
from pathlib import Path

from harness import Lab
from labkit.layout import CACHE
from rivals import KEPT, Shape, listen

IDLE_INIT = """#include <unistd.h>
int main(void) { return write(1, "up\\n", 3) < 0 || pause(); }"""
FIRST_COMMAND = """[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/sh -c 'echo up >/dev/ttyS0'
[Install]
WantedBy=multi-user.target
"""


class Booted:
    def __init__(self, lab: Lab, shape: Shape) -> None:
        self.lab, self.shape, self.folder = lab, shape, lab.folder()
        self.console = listen(self.folder / "console")

    def time(self, argv: list[str]) -> float:
        start = time.monotonic()
        process = self.shape.start(self.lab, argv)
        with self.console.accept()[0] as console, console.makefile("rb") as lines:
            next(line for line in lines if line.rstrip().endswith(b"up"))
            seconds = time.monotonic() - start
            process.terminate()
            lines.read()
        process.wait()
        return seconds

    def through_libvirt(self, initrd: Path, cmdline: str, disk: Path | None = None) -> list[str]:
        """Our domain without its channels, window and network, for libvirt's embedded runner."""
        shape, folder = self.shape, self.folder
        argv = [self.lab.paths.libexec_dir / "supervisor", "domain", f"--channels={folder}"]
        argv += [f"--firmware={shape.firmware}", f"--memory={shape.memory_mib}"]
        argv += [f"--cpus={shape.cpu}", *([f"--scratch={disk}"] if disk else [])]
        domain = ET.fromstring(self.lab.output(argv))
        devices = next(domain.iter("devices"))
        for device in list(devices):
            channel = device.tag == "channel" or device.get("type") == "virtio-serial"
            window = device.find(f"source[@file='{folder}/window']") is not None
            if channel or window or device.tag == "interface":
                devices.remove(device)
        for driver in domain.iterfind("devices/disk/driver"):
            driver.attrib = {"name": "qemu", "type": "raw"}
        for name, text in {"kernel": shape.kernel, "initrd": initrd, "cmdline": cmdline}.items():
            next(domain.iter(name)).text = str(text)
        if shape.kvm:
            domain.set("type", "kvm")
            next(domain.iter("cpu")).set("mode", "host-passthrough")
        (folder / "domain.xml").write_bytes(ET.tostring(domain))
        settings = "printf 'stdio_handler = \"file\"\\nmax_core = 0\\n' >root/etc/qemu.conf"
        self.lab.run(["sh", "-c", f"mkdir -p root/etc; {settings}"], cwd=folder, check=True)
        runner = ["virt-qemu-run", f"--root={folder}/root", f"{folder}/domain.xml"]
        self.time(runner)  # so that libvirt has probed QEMU
        return runner


class Idle(Booted):
    """Has our kernel command line, and an init that only prints."""

    def __init__(self, lab: Lab, shape: Shape) -> None:
        super().__init__(lab, shape)
        (self.folder / "init.c").write_text(IDLE_INIT)
        pack = "gcc -static -Os -o init init.c; mkdir dev; mknod dev/console c 5 1"
        pack += "; find init dev | cpio -o -H newc >initrd.img"
        lab.output(["sh", "-ec", pack], cwd=self.folder)
        initrd = self.folder / "initrd.img"
        self.libvirt = self.through_libvirt(initrd, shape.cmdline)
        self.bare = [*shape.qemu(), "-kernel", shape.kernel, "-initrd", str(initrd)]
        self.bare += ["-append", shape.cmdline, "-serial", f"unix:{self.folder}/console"]


def _install_debian(folder: Path) -> None:
    """A minimal Debian of this machine's release, with our guests' kernel."""
    root = folder / "root"
    package = max((CACHE / "kernel").glob("*.deb"))
    (folder / "first.service").write_text(FIRST_COMMAND)
    hooks = [
        f"copy-in {package} {folder}/first.service /etc/systemd/system",
        f'chroot "$1" dpkg --install /etc/systemd/system/{package.name}',
        'chroot "$1" systemctl enable first.service',
    ]
    packages = "systemd-sysv,udev,kmod,linux-base,initramfs-tools,zstd"
    sources = [
        *Path("/etc/apt").glob("sources.list"),
        *Path("/etc/apt").glob("sources.list.d/deb*"),
    ]
    argv = ["unshare", "--mount", "mmdebstrap", "--quiet", "--variant=minbase"]
    argv += [
        f"--include={packages}",
        "--setup-hook=sync-in /etc/apt/apt.conf.d /etc/apt/apt.conf.d",
    ]
    argv += [f"--customize-hook={hook}" for hook in hooks]
    subprocess.run([*argv, "", root, *sources], check=True)
    next(root.glob("boot/initrd.img-*")).rename(folder / "initrd.img")
    subprocess.run(["mkfs.ext4", "-q", "-d", root, folder / "disk", "1G"], check=True)
    subprocess.run(["rm", "-r", "--one-file-system", root], check=True)


class Debian(Booted):
    """Starts systemd from a virtual disk."""

    def __init__(self, lab: Lab, shape: Shape) -> None:
        super().__init__(lab, shape)
        kept = KEPT / "debian"
        if not (kept / "disk").exists():
            kept.mkdir(parents=True, exist_ok=True)
            _install_debian(kept)
        lab.run(["cp", kept / "disk", self.folder], check=True)
        cmdline = "root=/dev/vda rw console=ttyS0 quiet"
        self.libvirt = self.through_libvirt(kept / "initrd.img", cmdline, self.folder / "disk")
