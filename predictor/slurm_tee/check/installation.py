"""Our own files: the applied configuration, the parts' releases, and who can change them."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from slurm_tee import __version__, paths
from slurm_tee.check.stamps import stamp_of
from slurm_tee.check.subject import Findings, Subject, error, warning
from slurm_tee.config import applied, slurm_conf
from slurm_tee.config.machine import slurm_release
from slurm_tee.config.parse import parse_file
from slurm_tee.errors import UserError

_APPLY = "run `stee config apply`"
_REINSTALL = "install the same release of every slurm-tee package"


def _configuration(subject: Subject) -> Findings:
    if subject.unapplied:
        yield error("not-applied", subject.unapplied, _APPLY)
    else:
        readers = {"node.ini": applied.node_ini, "policy.lua": applied.policy_lua}
        for name, make in readers.items():
            file = applied.folder() / name
            if not file.is_file():
                yield error("not-applied", f"{file} is missing", _APPLY)
            elif file.read_bytes() != make(subject.site).encode():
                yield warning("applied-differs", f"{file} is not as this release writes it", _APPLY)
    file = Path(paths.CONF_DIR, "tee.conf")
    if not file.exists():
        return
    try:
        written = parse_file(file, subject.slurm.partitions)
    except (UserError, OSError) as mistakes:
        first = str(mistakes).partition("\n")[0]
        yield warning("tee-conf", first, f"mend it, then {_APPLY}; it is not in force until then")
        return
    written.memory = slurm_conf.read(str(subject.slurm.file)).memory
    if not subject.unapplied and written != subject.site:
        yield warning(
            "edit-pending",
            f"{file}, or Slurm's memory defaults, differ from what is applied",
            _APPLY,
        )


def _emulation(subject: Subject) -> Findings:
    if subject.site.cluster["emulation"]:
        real = subject.machine.protections()
        yield warning(
            "emulation",
            "emulation is on, so jobs in TEE partitions are NOT PROTECTED"
            + (f", though this machine has {real[0]}" if real else ""),
            f"before any real use, remove `emulation` from tee.conf, and {_APPLY}",
        )


def _plugin(subject: Subject, plugin: Path) -> Findings:
    if not (stamp := stamp_of(plugin)) or not stamp.slurm:
        yield error(
            "plugin-file",
            f"{plugin} is missing or damaged, and Slurm's commands fail without it",
            "install slurm-tee-plugin, or mend the path in plugstack.conf",
        )
        return
    if stamp.release != __version__:
        yield error("release", f"{plugin} is {stamp.release}, and stee {__version__}", _REINSTALL)
    if not (slurm := subject.machine.slurm_version):
        yield warning(
            "slurm-unknown",
            f"no program of Slurm's was found in {paths.SLURM_PREFIX} or on the PATH",
            "build slurm-tee with --with-slurm=PREFIX",
        )
    elif slurm[:2] != stamp.slurm[:2]:
        yield error(
            "plugin-slurm",
            f"{plugin} is for Slurm {slurm_release(stamp.slurm)}, "
            f"and this is {slurm_release(slurm)}",
            "build slurm-tee again against this Slurm, and install it",
        )


def _node_programs() -> Findings:
    node = Path(paths.LIBEXEC_DIR, "node")
    if not (stamp := stamp_of(node)):
        yield error(
            "node-programs",
            f"{node} is missing or damaged, and the plugin runs it for every job",
            "install slurm-tee-node",
        )
    elif stamp.release != __version__:
        yield error("release", f"{node} is {stamp.release}, and stee {__version__}", _REINSTALL)


def _way_to(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Every folder, link and file that the kernel passes to reach the path."""
    for part in (*reversed(path.parents), path):
        step = Path(os.path.realpath(part.parent), part.name)
        if step not in seen and os.path.lexists(step):
            seen.add(step)
            yield step
            if step.is_symlink():
                yield from _way_to(step.parent / step.readlink(), seen)


def _open_to_users(path: Path) -> bool:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        # A link can only be replaced, and a sticky folder still lets its owner do that.
        return bool(status.st_uid and path.parent.stat().st_mode & stat.S_ISVTX)
    shared = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid)
    sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    return bool(status.st_uid or (shared and not sticky))


def _trusted(subject: Subject) -> Iterator[Path]:
    yield from (applied.folder() / "node.ini", Path(paths.LIBEXEC_DIR, "node"))
    yield from (each.plugin for each in subject.slurm.listings() if each.plugin.is_absolute())
    if subject.protections("sev"):
        guest = subject.site.guest
        yield from (Path(guest["image"], name) for name in ("vmlinuz", "initrd.img"))
        yield from sorted(Path(guest["templates"]).glob("*.xml"))
        yield from (subject.machine.path(guest[key]) for key in ("qemu", "firmware") if guest[key])


def _ownership(subject: Subject) -> Findings:
    for file in _trusted(subject):
        if part := next(filter(_open_to_users, _way_to(file, set())), None):
            yield error(
                "writable",
                f"someone other than root can change {part}, and with it what protects a job",
                f"chown -h root: {part}; chmod go-w {part}",
            )


def check(subject: Subject) -> Findings:
    yield from _configuration(subject)
    yield from _emulation(subject)
    for listing in subject.slurm.listings():
        yield from _plugin(subject, listing.plugin)
    if subject.runs_jobs:
        yield from _node_programs()
        yield from _ownership(subject)
