"""The features as users give them, the same in options, CSV columns and HTTP requests."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from slurm_tee import units
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.model.features import NUMA_POLICIES, FieldError, Job, Platform, spelt


class Input(NamedTuple):
    field: str
    parse: Callable[[str, str], float] | None  # None for a word
    metavar: str
    about: str


_INPUTS = (
    Input("protection", None, "P", f"one of {', '.join(PROTECTIONS)}"),
    Input("mem_mib", units.mebibytes, "SIZE", "resident memory: 4G, or 4096 for as many MiB"),
    Input("cpus", units.number, "N", "threads that run at once"),
    Input("native_seconds", units.seconds, "SECONDS", "native run time: 5400 or 1:30:00"),
    Input("epc_mib", units.mebibytes, "SIZE", "SGX: the node's usable EPC"),
    Input("numa_nodes", units.number, "N", "SEV: NUMA nodes that the job's CPUs span"),
    Input("numa", None, "POLICY", f"SEV: {', '.join(NUMA_POLICIES)}; the first is the default"),
    Input("syscalls", units.number, "N", "SGX: system calls in the whole run"),
    Input("page_loads", units.number, "N", "SGX: pages loaded into that EPC, from stee profile"),
    Input("io_bytes", units.number, "N", "SEV: bytes read and written"),
    Input("exits", units.number, "N", "SEV: KVM exits"),
    Input("pause_exits", units.number, "N", "SEV: PAUSE exits, the sign of lock contention"),
)
INPUTS = {spelt(entry.field): entry for entry in _INPUTS}
REQUIRED = ("protection", "mem")


def features(given: Mapping[str, Any]) -> tuple[Platform, Job]:
    """From texts, or numbers in MiB and seconds. Other keys are ignored."""
    platform: dict[str, Any] = {}
    job: dict[str, Any] = {}
    for name, entry in INPUTS.items():
        value = given.get(name)
        if isinstance(value, str):
            value = entry.parse(value, name) if entry.parse else value.strip().lower()
        if value is not None:
            (job if entry.field in Job.__slots__ else platform)[entry.field] = value
        elif name in REQUIRED:
            raise FieldError(name, "is missing")
    return Platform(**platform), Job(**job)
