"""An emulated AMD host with four NUMA nodes, KVM, kprobes and cgroup v2."""

import fcntl
import shlex
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from labkit.layout import CACHE
from slurm_tee.image import build, cpio, kernel

NODES = 4
_NODE_MIB = 1024
_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "kvm_amd", "fuse", "veth"]


def _boot_files():
    """The generic kernel, since the cloud one has no 9p, and the modules that we need."""
    folder = CACHE / "numahost"
    with (CACHE / "numahost.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                name = kernel._current_package().replace("-cloud", "")
                subprocess.run(["apt-get", "-qq", "download", name], cwd=scratch, check=True)
                linux = kernel.Kernel(next(Path(scratch).glob("*.deb")), Path(scratch, "tree"))
                made = Path(scratch, "made")
                made.mkdir()
                shutil.copy(linux.image, made / "vmlinuz")
                (made / "modules.cpio").write_bytes(build.initramfs(b"", linux.modules(_MODULES)))
                made.rename(folder)
    return folder / "vmlinuz", (folder / "modules.cpio").read_bytes()


def run(argv, exchange, timeout):
    """Runs a command as root, and prints the console. Only /mnt, `exchange`, is kept."""
    image, modules = _boot_files()
    programs = {"init": Path(__file__).with_name("init"), "busybox": Path("/bin/busybox")}
    entries = [cpio.Entry(n, stat.S_IFREG | 0o755, p.read_bytes()) for n, p in programs.items()]
    (exchange / "initrd").write_bytes(modules + cpio.archive(entries))
    (exchange / "command").write_text(shlex.join(map(str, argv)))
    qemu = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-accel", "tcg"]
    qemu += ["-machine", "q35", "-cpu", "EPYC,+svm,+npt", "-smp", f"{NODES},sockets={NODES}"]
    qemu += ["-m", str(NODES * _NODE_MIB), "-serial", f"file:{exchange}/console"]
    for node in range(NODES):
        qemu += ["-object", f"memory-backend-ram,id=node{node},size={_NODE_MIB}M"]
        qemu += ["-numa", f"node,cpus={node},memdev=node{node}"]
    share = "local,security_model=passthrough,multidevs=remap"
    qemu += ["-virtfs", f"{share},mount_tag=machine,path=/,readonly=on"]
    qemu += ["-virtfs", f"{share},mount_tag=exchange,path={exchange}"]
    qemu += ["-kernel", image, "-initrd", exchange / "initrd"]
    qemu += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]
    try:
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=timeout)
    finally:
        print((exchange / "console").read_text(errors="replace"))
