"""Finds a job's processes on the host, by their numbers outside the lab."""

import configparser
import re
from contextlib import suppress
from pathlib import Path

from harness import wait_for


def _in_lab(lab, process):
    return lab.sandbox.cgroups[0].name in re.split(r"[/\n]", (process / "cgroup").read_text())


def job_processes(lab, job):
    """Name to numbers. slurmstepd goes by its step: `batch`, `extern` or a number."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            step = re.match(rf"slurmstepd: \[{job.id}\.(\w+)]", (process / "cmdline").read_text())
            inside = f"/job_{job.id}/" in (process / "cgroup").read_text()
            if (step or inside) and _in_lab(lab, process):
                name = step[1] if step else (process / "comm").read_text().strip()
                found.setdefault(name, []).append(int(process.name))
    return found


def pid_of(lab, job, name):
    return min(wait_for(lambda: job_processes(lab, job).get(name), f"{name} of {job}"))


def job_folder(lab, job):
    return lab.paths.run_dir(job.node) / f"job-{job.id}"


def facts(lab, job):
    parsed = configparser.ConfigParser()
    parsed.read(job_folder(lab, job) / "facts")
    return parsed
