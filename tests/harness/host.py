"""An emulated AMD host with four NUMA nodes, KVM, kprobes, systemd and cgroup v2.

It has no network. It sees this machine's files, and its changes to them stay in its memory.
It is slow, so it boots once: host_checks.py runs there, and tests judge what that saw.
"""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from harness.host_lab import NUMA_NODES, REPORT
from labkit import install
from labkit.layout import CACHE, VENV, Layout, default_name
from slurm_tee.image import build, kernel

_DEADLINE = 2400
# For the files whose tests use the `host` fixture, since any of them may be the one that boots it.
MARKS = [pytest.mark.slow, pytest.mark.timeout(_DEADLINE + 600)]

_UNIT = """
[Unit]
DefaultDependencies=no
Requires=sys-kernel-debug.mount sys-kernel-tracing.mount
After=sys-kernel-debug.mount sys-kernel-tracing.mount
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
WorkingDirectory={source}
Environment=PYTHONPATH=contrib:tests
ExecStart=/bin/sh -c '{python} -u -m harness.host_checks {name} 2>&1 | cat >/dev/ttyS1'
"""


def _generic_kernel():
    """The cloud kernel has no 9p."""
    folder = CACHE / "host-kernel"
    return max(folder.glob("*.deb"), default=None) or kernel.download(folder, flavour="amd64")


def _prepare(folder):
    """Builds out here, since compiling under emulation takes minutes."""
    paths = Layout(f"{default_name()}-host")
    paths.root.mkdir(parents=True, exist_ok=True)
    install.install(paths)
    source = Path(__file__).with_name("host_init.c")
    subprocess.run(["gcc", "-std=gnu23", "-static", "-o", folder / "init", source], check=True)
    modules = ["9p", "9pnet_virtio", "veth", "kvm_amd"]
    build.build(_generic_kernel(), folder / "init", modules, folder / "image")
    unit = _UNIT.format(source=paths.source, python=VENV / "bin/python", name=paths.name)
    (folder / "checks.service").write_text(unit)


def _qemu(folder):
    share = "local,path=/,mount_tag=root,security_model=passthrough,readonly=on,multidevs=remap"
    argv = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot"),
        # One thread for all CPUs, or on a busy machine they spin waiting for one another.
        *("-accel", "tcg,thread=single"),
        *("-cpu", "EPYC,+svm,+npt", "-smp", f"{NUMA_NODES},sockets={NUMA_NODES}"),
        *("-m", f"{NUMA_NODES}G", "-virtfs", share),
        *("-serial", "file:console", "-serial", "file:output"),
        *("-kernel", "image/vmlinuz", "-initrd", "image/initrd.img", "-append"),
        "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests mitigations=off "
        f"nowatchdog SYSTEMD_UNIT_PATH={folder}:",
    ]
    for node in range(NUMA_NODES):
        argv += ["-object", f"memory-backend-ram,id=node{node},size=1G"]
        argv += ["-numa", f"node,cpus={node},memdev=node{node}"]
    return argv


class Host:
    """`host[name]` is what the check of that name returned. If it raised, the test fails."""

    def __init__(self, folder):
        _prepare(folder)
        # What was reported until then is still worth judging.
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(_qemu(folder), cwd=folder, check=True, timeout=_DEADLINE)
        self._reports, self._log = {}, (folder / "console").read_text(errors="replace")
        for line in (folder / "output").read_text(errors="replace").splitlines(keepends=True):
            if line.startswith(REPORT) and line.endswith("\n"):
                report = json.loads(line.removeprefix(REPORT))
                self._reports[report["check"]] = report
                print(f"{report['check']}: {report['seconds']} s")
            else:
                self._log += line

    def __getitem__(self, name):
        report = self._reports.get(name, {"error": f"it was never reached:\n{self._log[-8000:]}"})
        if "error" in report:
            pytest.fail(f"{name} failed in the emulated host: {report['error']}", pytrace=False)
        print(json.dumps(report["seen"], indent=1))
        return report["seen"]
