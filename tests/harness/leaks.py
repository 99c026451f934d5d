"""Finds what a job has left behind, in the trees of processes, files and cgroups."""

import os
import re
from contextlib import suppress
from pathlib import Path


def _read(file):
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""


def _is_slurms_own(path):
    """Slurm 24.11 sometimes fails to remove the extern step's cgroup, and so the job's."""
    return (path / "step_extern").exists() and not (path / "tee").exists()


def find(job_id, proc, folders):
    """One line for each leftover. With no job id, those of any job."""
    number = job_id or r"\d+"
    named = re.compile(rf"\bjob[-_]{number}(?!\d)|slurmstepd: \[{number}\.")
    inherited = re.compile(rf"(^|\0)SLURM_JOB_ID={number}\0")
    found = set()
    for process in proc.glob("[0-9]*"):
        command = _read(process / "cmdline").replace("\0", " ").strip()
        marks = f"{command}\n{_read(process / 'cgroup')}"
        if named.search(marks) or inherited.search(_read(process / "environ")):
            found.add(f"process {process.name}: {command}")
        mounts = _read(process / "mountinfo").splitlines()
        found.update(f"mount {line.split()[4]}" for line in mounts if named.search(line))
    sockets = _read(proc / "1/net/unix").splitlines()
    found.update(f"socket {line.split()[-1]}" for line in sockets if named.search(line))
    for folder in folders:
        for parent, subfolders, files in os.walk(folder):
            paths = [Path(parent, name) for name in subfolders + files if named.match(name)]
            found.update(f"path {path}" for path in paths if not _is_slurms_own(path))
    return sorted(found)
