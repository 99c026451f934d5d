"""The lab's first process: furnishes its namespaces, then reaps orphans until it is killed."""

import os
import socket
import subprocess
from pathlib import Path
from typing import NoReturn

from labkit import cgroups, linux, sgx
from labkit.layout import ADDRESS, RUN_DIR, Layout


def _run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True)


def _tmpfs(target: str | Path, mode: str) -> None:
    _run("mount", "-t", "tmpfs", "-o", f"mode={mode}", "tmpfs", target)


def _mount_cgroups(hierarchies: list[cgroups.Hierarchy]) -> None:
    _run("umount", "--lazy", cgroups.ROOT)
    if hierarchies[0].mount != cgroups.ROOT:
        _tmpfs(cgroups.ROOT, "755")
    for hierarchy in hierarchies:
        hierarchy.mount.mkdir(exist_ok=True)
        kind = ["cgroup", "-o", hierarchy.controllers] if hierarchy.controllers else ["cgroup2"]
        _run("mount", "-t", *kind, "cgroup", hierarchy.mount)
        if "," in hierarchy.controllers:
            for controller in hierarchy.controllers.split(","):
                (cgroups.ROOT / controller).symlink_to(hierarchy.mount.name)
    if cgroups.unified():
        # Slurm expects the tree that systemd would have made.
        (cgroups.ROOT / "init.scope").mkdir()
        cgroups.join(cgroups.ROOT / "init.scope")
        cgroups.delegate(cgroups.ROOT)
        (cgroups.ROOT / "system.slice").mkdir()
        cgroups.delegate(cgroups.ROOT / "system.slice")
        # A step ends by moving to the root, which only the machine's real root would allow.
        leaf = cgroups.ROOT / "init.scope/cgroup.procs"
        _run("mount", "--bind", leaf, cgroups.ROOT / "cgroup.procs")


def _mount_files(lab: Layout) -> None:
    _run("mount", "-t", "proc", "proc", "/proc")
    _tmpfs("/run", "755")
    sgx.mount_devices()
    _tmpfs("/dev/shm", "1777")
    for folder in (RUN_DIR, "/run/munge", "/run/etc/upper", "/run/etc/work"):
        os.makedirs(folder)
    # An overlay, since a mount on /etc/passwd would vanish when the machine adds a user.
    _run("cp", "-RT", lab.live / "overlay", "/run/etc/upper")
    layers = "lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work"
    _run("mount", "-t", "overlay", "-o", layers, "overlay", "/etc")
    _run("mount", "--bind", lab.slurm_etc, "/etc/slurm")
    _run("mount", "--bind", lab.live / "extrausers", "/var/lib/extrausers")
    _run("mount", "--bind", lab.tmp, "/tmp")
    # For the collector, as systemd would have. A kernel may lack it.
    subprocess.run(["mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing"], check=False)


def _make_network() -> None:
    socket.sethostname("lab")
    _run("ip", "link", "add", "lab0", "type", "veth", "peer", "name", "lab1")
    _run("ip", "address", "add", f"{ADDRESS}/24", "dev", "lab0")
    for link in ("lo", "lab0", "lab1"):
        _run("ip", "link", "set", link, "up")


def become(lab: Layout, parents: list[Path]) -> NoReturn:
    """Runs as PID 1 of a new namespace, and prints a line once the rest is in place."""
    hierarchies = cgroups.hierarchies()
    for parent in parents:
        cgroups.join(parent)
    os.unshare(
        os.CLONE_NEWNS | os.CLONE_NEWNET | os.CLONE_NEWUTS | os.CLONE_NEWIPC | linux.CLONE_NEWCGROUP
    )
    _run("mount", "--make-rprivate", "/")
    _mount_cgroups(hierarchies)
    _mount_files(lab)
    _make_network()
    print("ready", flush=True)
    # The kernel reaps the children of a process that ignores SIGCHLD.
    os.execvp("env", ["env", "--ignore-signal=CHLD", "sleep", "infinity"])
