"""A site's configuration, with defaults filled in."""

from dataclasses import dataclass, field
from typing import Any

from slurm_tee.config.protections import LEVELS, PROTECTIONS, SEALABLE, serving

Section = dict[str, Any]


@dataclass
class Site:
    cluster: Section = field(default_factory=dict)
    guest: Section = field(default_factory=dict)
    placement: Section = field(default_factory=dict)
    service: Section = field(default_factory=dict)
    telemetry: Section = field(default_factory=dict)
    partitions: dict[str, Section] = field(default_factory=dict)
    levels: dict[str, Section] = field(default_factory=dict)
    accounts: dict[str, Section] = field(default_factory=dict)
    qos: dict[str, Section] = field(default_factory=dict)
    # Slurm's cluster-wide memory settings, which its Lua interface doesn't show.
    memory: dict[str, int] = field(default_factory=dict)

    def named(self, kind: str) -> dict[str, Section]:
        return {
            "partition": self.partitions,
            "level": self.levels,
            "account": self.accounts,
            "qos": self.qos,
        }[kind]

    def level_protections(self) -> dict[str, list[str]]:
        """Every level, the built-in ones first, with the protections that serve it unsealed."""
        own: dict[str, list[str]]
        own = {n: [] if row["sealed"] else row["protections"] for n, row in self.levels.items()}
        return {name: serving(name) for name in LEVELS} | own

    def offer(self, protection: str) -> dict[str, list[str]]:
        """The values of --tee and of --sensitivity that a protection satisfies."""
        levels = [name for name, by in self.level_protections().items() if protection in by]
        offer = {"tee": ["auto", *PROTECTIONS[protection].tee], "levels": levels}
        own = [name for name, row in self.levels.items() if protection in row["protections"]]
        return offer | ({"sealed_levels": [*LEVELS, *own]} if protection == SEALABLE else {})
