"""What every check is given, and what it gives back."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from slurm_tee.config import Site, applied
from slurm_tee.config.machine import Machine
from slurm_tee.config.parse import parse
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.config.site import Section
from slurm_tee.config.slurm_setup import SlurmSetup
from slurm_tee.errors import UserError


class Finding(NamedTuple):
    severity: str
    name: str
    text: str
    remedy: str


Findings = Iterator[Finding]

# Protected jobs fail, or a job could run with less protection than it asked for.
error = functools.partial(Finding, "error")
warning = functools.partial(Finding, "warning")


class Subject:
    """A machine, with the configuration that is in force on it."""

    def __init__(
        self, machine: Machine, slurm: SlurmSetup, node: str, assumed: str | None = None
    ) -> None:
        self.machine = machine
        self.slurm = slurm
        self.node = node
        self.assumed = assumed  # a protection to check for, whatever the configuration says
        self.unapplied = ""
        self.site: Site = parse("", "")
        try:
            stored = applied.load_applied()
        except (UserError, OSError) as cause:
            self.unapplied = str(cause).partition(";")[0]
        else:
            self.site = stored
        self.runs_jobs = slurm.node(node) is not None
        rows = {name: self.site.partitions.get(name) for name in slurm.partitions_of(node)}
        # The protected partitions that this node is in.
        self.partitions: dict[str, Section] = {
            name: row for name, row in rows.items() if row and row["protection"] != "none"
        }
        self.emulated: bool = self.site.cluster["emulation"] and not assumed

    def protections(self, kind: str) -> list[str]:
        given = {row["protection"] for row in self.partitions.values()} | {self.assumed}
        return [name for name, row in PROTECTIONS.items() if name in given and row.kind == kind]

    def real(self, kind: str) -> list[str]:
        """Those that take hardware."""
        return [] if self.emulated else self.protections(kind)
