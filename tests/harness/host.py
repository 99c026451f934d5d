"""An emulated host with systemd and cgroup v2, for what this machine's own kernel can't show.

It has no network. It sees this machine's files, and its changes to them stay in its memory.
"""

import subprocess
from pathlib import Path

from labkit.layout import CACHE
from slurm_tee.image import build, kernel

_UNIT = """
[Unit]
DefaultDependencies=no
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
ExecStart=/bin/sh -c '{{ bash -e {script} 2>&1; echo "status $$?"; }} | cat >/dev/ttyS1'
"""


def _generic_kernel():
    """The cloud kernel has no 9p."""
    folder = CACHE / "host-kernel"
    return max(folder.glob("*.deb"), default=None) or kernel.download(folder, flavour="amd64")


def run(script, folder, *, modules=(), qemu_options=(), timeout=900):
    """Runs a bash script there as root, and returns its output. It must succeed."""
    source = Path(__file__).with_name("host_init.c")
    subprocess.run(["gcc", "-static", "-o", folder / "init", source], check=True)
    modules = ["9p", "9pnet_virtio", "veth", *modules]
    build.build(_generic_kernel(), folder / "init", modules, folder / "image")
    (folder / "script").write_text(script)
    (folder / "script.service").write_text(_UNIT.format(script=folder / "script"))
    share = "local,path=/,mount_tag=root,security_model=passthrough,readonly=on,multidevs=remap"
    qemu = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot"),
        *("-cpu", "max", "-smp", "2", "-m", "4G", "-virtfs", share),
        *("-serial", "file:console", "-serial", "file:output"),
        *("-kernel", "image/vmlinuz", "-initrd", "image/initrd.img"),
        *("-append", f"console=ttyS0 quiet panic=-1 no_timer_check SYSTEMD_UNIT_PATH={folder}:"),
    ]
    subprocess.run([*qemu, *qemu_options], cwd=folder, check=True, timeout=timeout)
    output = (folder / "output").read_text(errors="replace")
    assert output.endswith("status 0\n"), output or (folder / "console").read_text()
    return output.removesuffix("status 0\n")
