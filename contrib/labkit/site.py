"""Writes the folders, accounts and configuration files of a new lab."""

import os
import re
import shutil
from pathlib import Path

from labkit import cgroups, sgx
from labkit.layout import ADDRESS, GROUPS, NODES, USERS, Account, Layout

_TEMPLATES = Path(__file__).with_name("etc")
# libvirt looks it up whenever it has root, though it then goes unused.
_LIBVIRT = Account("libvirt-qemu", 64055)


def _make_folders(lab: Layout) -> None:
    folders = [lab.slurm_etc, lab.conf_dir, lab.state_dir, lab.logs, lab.pids, lab.tmp, lab.work]
    folders += [lab.live / name for name in ("extrausers", "munge", "overlay")]
    slurms_own = [lab.live / "spool/slurmctld", lab.state_dir / "service"]
    folders += [
        lab.homes / "root",
        *map(lab.run_dir, NODES),
        *(lab.live / "spool" / n for n in NODES),
    ]
    for folder in [*folders, *slurms_own]:
        folder.mkdir(parents=True)
    lab.tmp.chmod(0o1777)
    lab.work.chmod(0o1777)
    for folder in slurms_own:
        shutil.chown(folder, "slurm", "slurm")
    for user in USERS:
        (lab.homes / user.name).mkdir(0o700, parents=True)
        os.chown(lab.homes / user.name, user.id, user.id)


def _write_accounts(lab: Layout, database: str, entries: dict[Account, str]) -> None:
    taken = {account.name for account in entries} | {str(account.id) for account in entries}
    machine = Path("/etc", database).read_text().splitlines()
    local = [line for line in machine if not taken & set(line.split(":")[:3])]
    local += [line for account, line in entries.items() if not account.remote]
    remote = [line for account, line in entries.items() if account.remote]
    (lab.live / "overlay" / database).write_text("\n".join([*local, ""]))
    (lab.live / "extrausers" / database).write_text("\n".join([*remote, ""]))


def _write_name_services(lab: Layout) -> None:
    users = {u: f"{u.name}:x:{u.id}:{u.id}::{lab.homes / u.name}:/bin/bash" for u in USERS}
    users[_LIBVIRT] = f"{_LIBVIRT.name}:x:{_LIBVIRT.id}:{_LIBVIRT.id}::/:/usr/sbin/nologin"
    groups = {g: f"{g.name}:x:{g.id}:{','.join(g.members)}" for g in (*GROUPS, _LIBVIRT)}
    _write_accounts(lab, "passwd", users)
    _write_accounts(lab, "group", groups)
    overlay = lab.live / "overlay"
    shutil.copyfile(_TEMPLATES / "nsswitch.conf", overlay / "nsswitch.conf")
    (overlay / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} lab {' '.join(NODES)}\n")


def _write_configuration(lab: Layout) -> None:
    values = {name: str(value) for name, value in vars(lab).items()} | sgx.settings(lab)
    values["cgroup_version"] = "v2" if cgroups.unified() else "v1"
    targets = dict.fromkeys((_TEMPLATES / "slurm").iterdir(), lab.slurm_etc)
    for template, folder in (targets | {_TEMPLATES / "tee.conf": lab.conf_dir}).items():
        text = re.sub(r"@(\w+)@", lambda match: values[match[1]], template.read_text())
        (folder / template.name).write_text(text)
    (lab.slurm_etc / "task-prolog").chmod(0o755)
    (lab.slurm_etc / "job_submit.lua").symlink_to(lab.data_dir / "examples/job_submit.lua")


def create(lab: Layout) -> None:
    if lab.live.exists():
        shutil.rmtree(lab.live)
    _make_folders(lab)
    _write_name_services(lab)
    _write_configuration(lab)
    key = lab.live / "munge/key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
