"""A lab's parent cgroups. Slurm takes them for the root, so two labs can both have a job 1."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
_V1_CONTROLLERS = {"cpuacct", "cpuset", "devices", "freezer", "memory"}


@dataclass(frozen=True)
class Hierarchy:
    mount: Path
    controllers: str  # empty for cgroup v2
    own: Path  # the calling process's cgroup


def unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def hierarchies() -> list[Hierarchy]:
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount = ROOT if unified() else ROOT / (controllers or "unified")
        if mount.is_dir() and (not controllers or _V1_CONTROLLERS & set(controllers.split(","))):
            found.append(Hierarchy(mount, controllers, mount / path.lstrip("/")))
    return found


def plan(name: str) -> list[Path]:
    """Where the lab's parents go: under the caller's limits, where the kernel allows that."""
    # In cgroup v2, a cgroup with processes of its own can't hand controllers down.
    return [(ROOT if unified() else h.own) / f"slurm-tee-lab-{name}" for h in hierarchies()]


def create(parent: Path) -> None:
    parent.mkdir(exist_ok=True)
    if unified():
        delegate(parent.parent)
    elif (parent / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (parent / name).write_text((parent.parent / name).read_text())


def delegate(cgroup: Path) -> None:
    # Slurm 22.05 overlooks the last controller in the kernel's list, so pids is there to be last.
    (cgroup / "cgroup.subtree_control").write_text("+cpu +cpuset +memory +pids")


def join(cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text("0")


def descendants(parent: Path) -> list[Path]:
    """The cgroup and all under it, children first."""
    return [Path(folder) for folder, _, _ in os.walk(parent, topdown=False)]


def thaw(parent: Path) -> None:
    """Under cgroup v1, a suspended job does not die until it is thawed."""
    if (parent / "freezer.state").exists():
        for cgroup in descendants(parent):
            with suppress(FileNotFoundError):
                (cgroup / "freezer.state").write_text("THAWED")


def remove(parent: Path) -> None:
    for cgroup in descendants(parent):
        cgroup.rmdir()
