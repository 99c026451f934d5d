"""Guests that see the host's files over 9p, which only Debian's generic kernel has."""

import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

from harness import Lab
from labkit.layout import CACHE, VENV
from rivals import KEPT, Shape, listen
from slurm_tee.image import build, kernel

BARE_INIT = """#!/busybox sh
b=/busybox
for module in /modules/*.ko /modules/disk/*.ko /modules/scratch/*.ko; do $b insmod $module; done
$b mount -t 9p -o trans=virtio,msize=512000,cache=mmap root /host
$b mount -t devtmpfs dev /host/dev; $b mount -t proc proc /host/proc
until [ -e /host/dev/vport0p2 ] || [ -e /host/dev/vport?p2 ]; do $b usleep 10000; done
exec $b chroot /host /bin/bash -c 'exec 3<>$(echo /dev/vport?p1)
    PATH=/usr/sbin:/usr/bin exec bash <&3 2>&3 >$(echo /dev/vport?p2)'
"""
BARE_SCRATCH = """
dmsetup create --noudevsync s --table "0 $(blockdev --getsz /dev/vda) crypt aes-xts-plain64 \
$(od -An -tx1 -N64 /dev/urandom | tr -d ' \\n') 0 /dev/vda 0 1 sector_size:4096"
mkfs.ext4 -q -O ^has_journal /dev/dm-0; mount -o noinit_itable /dev/dm-0 /tmp"""


def generic_kernel() -> Path:
    folder = CACHE / "host-kernel"
    return max(folder.glob("*.deb"), default=None) or kernel.download(folder, flavour="amd64")


class Shell:
    """A bash somewhere. Its stdout is a stream of its own, and it answers on stderr."""

    def __init__(self, commands: IO[bytes], answers: IO[bytes], output: IO[bytes]) -> None:
        self.commands, self.answers, self.output = commands, answers, output
        self.time(":")

    def time(self, command: str, output_bytes: int = 0, data: bytes = b"") -> float:
        start = time.monotonic()
        self.commands.write(f'{{ {command}\n}} </dev/null; echo "status $?" >&2\n'.encode())
        self.commands.write(data)
        self.commands.flush()
        while output_bytes > 0:
            output_bytes -= len(self.output.read(min(output_bytes, 1 << 20))) or sys.maxsize
        said = b""
        while b"status " not in (line := self.answers.readline() or b"status lost"):
            said += line
            if line.startswith(b"tee: ") and b"NOT PROTECTED" not in line:
                break
        if not line.endswith(b"status 0\n"):
            raise RuntimeError(f"{command} failed: {said!r}, {line!r}")
        return time.monotonic() - start


def start_bare(lab: Lab, shape: Shape, scratch_mib: int) -> tuple[Shell, subprocess.Popen[bytes]]:
    """Nothing but the kernel's own 9p, virtio-serial and dm-crypt, all through bounce buffers."""
    folder = lab.folder()
    modules = ["9p", "9pnet_virtio"]
    build.build(generic_kernel(), Path("/bin/busybox"), modules, folder / "image")
    (folder / "start").write_text(BARE_INIT)
    prepare = f"cp /bin/busybox .; chmod +x start; fallocate -l {scratch_mib}M disk"
    prepare += (
        "; printf 'start\\nbusybox\\n' | cpio -o -H newc >>image/initrd.img; chown -R alice ."
    )
    lab.output(["sh", "-ec", prepare], cwd=folder)
    modern = "disable-legacy=on,iommu_platform=on"
    argv = [*shape.qemu(), "-kernel", "image/vmlinuz", "-initrd", "image/initrd.img"]
    argv += ["-append", f"{shape.cmdline} rdinit=/start", "-serial", "file:console"]
    argv += ["-device", f"virtio-serial-pci,{modern}"]
    argv += ["-fsdev", "local,id=root,path=/,security_model=none,multidevs=remap"]
    argv += ["-device", f"virtio-9p-pci,fsdev=root,mount_tag=root,{modern}"]
    argv += ["-drive", "if=none,id=disk,file=disk,format=raw,cache=none,aio=native"]
    argv += ["-device", f"virtio-blk-pci,drive=disk,{modern}"]
    for port in "talk", "output":
        argv += ["-chardev", f"socket,id={port},path={port}"]
        argv += ["-device", f"virtserialport,chardev={port},name={port}"]
    with listen(folder / "talk") as talk, listen(folder / "output") as output:
        qemu = shape.start(lab, argv, cwd=folder)
        both = talk.accept()[0]
        shell = Shell(both.makefile("wb"), both.makefile("rb"), output.accept()[0].makefile("rb"))
    shell.time(BARE_SCRATCH)
    return shell, qemu


class Virtme:
    def __init__(self, lab: Lab, shape: Shape) -> None:
        self.lab, self.shape, self.home = lab, shape, KEPT / "virtme-ng"
        if not (self.home / "kernel").exists():
            subprocess.run([sys.executable, "-m", "venv", self.home], check=True)
            subprocess.run([self.home / "bin/pip", "install", "-q", "virtme-ng"], check=True)
            release = kernel.Kernel(generic_kernel(), self.home / "kernel").release
            subprocess.run(["depmod", "--basedir", self.home / "kernel", release], check=True)

    def run(self, script: Path) -> None:
        (image,) = self.home.glob("kernel/boot/vmlinuz-*")
        argv = [str(self.home / "bin/vng"), "--run", str(image), "--force-9p", "--cpus=1"]
        argv += [f"--memory={self.shape.memory_mib}M", f"--rwdir={script.parent}"]
        argv += [f"--rodir={VENV}"]  # it hides /var/cache
        argv += ["--disable-kvm"] * (not self.shape.kvm) + ["--exec", str(script)]
        path = {"PATH": f"{self.home}/bin:/usr/bin:/usr/sbin"}
        argv = ["script", "--quiet", "--command", shlex.join(argv), "log"]
        # Its exit status says nothing on a machine without udev.
        self.shape.start(self.lab, argv, cwd=script.parent, env=path).wait()
