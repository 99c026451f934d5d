"""The real filter under a real Lua, with driver.lua in slurmctld's place."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from labkit.layout import CHECKOUT
from slurm_tee import paths
from slurm_tee.config import applied
from slurm_tee.config.parse import parse

FILTER = CHECKOUT / "spank_tee/filter"
LUAS = ["lua5.1", "lua5.4"]
NO_VAL16, NO_VAL, INFINITE = 0xFFFE, 0xFFFFFFFE, 0xFFFFFFFF

SITE = """
[partition sme]
protection = sme
[partition sev]
protection = sev
[partition snp]
protection = sev-snp
[partition sgx]
protection = sgx
epc = 1G
[level phi]
protections = sev-snp, sgx
[account hospital]
minimum = phi
[qos careful]
minimum = medium
"""
_UNSET = dict.fromkeys(["pn_min_cpus", "cpus_per_task", "ntasks_per_node"], NO_VAL16)
_UNSET |= dict.fromkeys(["min_cpus", "min_nodes", "max_nodes", "num_tasks", "priority"], NO_VAL)
_UNSET |= dict.fromkeys(["time_limit", "time_min", "het_job_offset"], NO_VAL)
_UNSET |= {"user_id": 1000, "begin_time": 0, "environment": {}}
_OPTIONS = ("tee", "sensitivity", "tee_image", "tee_numa", "tee_sealed", "tee_workload")
PARTITION = {
    "flag_default": 0,
    "state_up": 3,
    "max_time": INFINITE,
    "max_cpus_per_node": INFINITE,
    "min_nodes": 0,
    "total_cpus": 256,
    "total_nodes": 4,
    "max_share": 1,
    "def_mem_per_node": 0,
    "max_mem_per_node": 0,
}


class Answer(NamedTuple):
    code: int
    job: dict
    said: str
    logged: str

    @property
    def refused(self):
        return self.code != 0

    def __getitem__(self, field):
        assert not self.refused, self.said
        return self.job.get(field)


class Controller:
    def __init__(self, lua, folder):
        self.folder = folder
        self.service = folder / "service"
        self.service.mkdir()
        self.partitions, self.reservations = {}, {}
        argv = [lua, Path(__file__).with_name("driver.lua"), FILTER, folder]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def apply(self, text=SITE, memory=None):
        """Slurm gets the same partitions, and a default one named plain."""
        self.site = parse(text, "tee.conf")
        self.site.memory = memory or {}
        with mock.patch.multiple(paths, CONF_DIR=str(self.folder), STATE_DIR=str(self.folder)):
            applied.write_applied(self.site)
        self.partitions = {name: dict(PARTITION) for name in ["plain", *self.site.partitions]}
        self.partitions["plain"]["flag_default"] = 1
        return self

    def _call(self, fault=False, **call):
        call |= {"partitions": self.partitions, "reservations": self.reservations}
        self.process.stdin.write(applied.lua(call).encode() + b"\n")
        self.process.stdin.flush()
        answer = Answer(**json.loads(self.process.stdout.readline()))
        assert fault or not answer.logged
        return answer

    def submit(self, fault=False, **fields):
        """Takes options, such as tee="sev", and the fields of Slurm's job_desc."""
        options = {name: fields.pop(name, None) for name in _OPTIONS}
        passed = [f"SPANK_STEE_{name.upper()}={v}" for name, v in options.items() if v]
        job = _UNSET | {"spank_job_env": dict(enumerate(passed)) or None}
        return self._call(fault, job=job | {k: v for k, v in fields.items() if v is not None})

    def update(self, submitted, fault=False, **fields):
        """Answers with the job as it is after the update, if Slurm would make it."""
        assert not submitted.refused, submitted.said
        record = {"partition": "plain", "job_state": 0} | submitted.job
        answer = self._call(fault, job=_UNSET | {"het_job_offset": 0} | fields, record=record)
        changes = {k: v for k, v in answer.job.items() if v != _UNSET.get(k)}
        if any(name.startswith("min_mem_per") for name in changes):
            record |= {"min_mem_per_node": None, "min_mem_per_cpu": None}
        return answer._replace(job=record | changes)
