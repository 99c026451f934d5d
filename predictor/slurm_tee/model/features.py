"""What a prediction is made from. None means unknown."""

from dataclasses import dataclass

from slurm_tee.config.protections import MAX_EPC_MIB, PROTECTIONS
from slurm_tee.errors import UserError

MIB = 1 << 20
NUMA_POLICIES = ("interleave", "mirror", "local")

# Each is far above what any machine or job has.
_RANGES = {
    "mem_mib": (2**-10, 2**30),
    "epc_mib": (1, MAX_EPC_MIB),
    "numa_nodes": (1, 1024),
    "cpus": (1, 65536),
    "native_seconds": (1e-4, 1e9),
    "slowdown": (0.01, 1e5),
}
_MOST_PER_SECOND = {
    "syscalls": 1e11,
    "page_loads": 1e11,
    "exits": 1e11,
    "pause_exits": 1e11,
    "io_bytes": 1e14,
}
_COUNT_RANGE = (0, 1e17)
_SPELLINGS = {"mem_mib": "mem", "epc_mib": "epc", "native_seconds": "native_time"}


def spelt(field: str) -> str:
    """A feature's name in options, columns and requests, whose values carry their own units."""
    return _SPELLINGS.get(field, field)


class FieldError(UserError):
    def __init__(self, field: str, problem: str) -> None:
        self.field, self.problem = spelt(field), problem
        super().__init__(f"{self.field} {problem}")


def check_range(field: str, value: float | None) -> None:
    low, high = _RANGES.get(field, _COUNT_RANGE)
    if value is not None and not low <= value <= high:
        raise FieldError(field, f"is {value:g}; expected {low:g} to {high:g}")
    if value is not None and field in ("cpus", "numa_nodes") and value % 1:
        raise FieldError(field, f"is {value:g}; expected a whole number")


@dataclass(frozen=True, slots=True)
class Platform:
    protection: str
    epc_mib: float | None = None
    numa_nodes: float | None = None
    numa: str = "interleave"
    emulated: bool = False

    def __post_init__(self) -> None:
        for field, choices in (("protection", PROTECTIONS), ("numa", NUMA_POLICIES)):
            if (value := getattr(self, field)) not in choices:
                raise FieldError(field, f"is {value[:40]!r}; expected one of {', '.join(choices)}")
        check_range("epc_mib", self.epc_mib)
        check_range("numa_nodes", self.numa_nodes)


@dataclass(frozen=True, slots=True)
class Job:
    """The counts are totals over a run that took `native_seconds`."""

    mem_mib: float
    cpus: float | None = None
    native_seconds: float | None = None
    syscalls: float | None = None
    page_loads: float | None = None
    io_bytes: float | None = None
    exits: float | None = None
    pause_exits: float | None = None

    def __post_init__(self) -> None:
        check_range("mem_mib", self.mem_mib)
        check_range("cpus", self.cpus)
        check_range("native_seconds", self.native_seconds)
        for field, most in _MOST_PER_SECOND.items():
            if (count := getattr(self, field)) is None:
                continue
            check_range(field, count)
            if self.native_seconds and count > most * self.native_seconds:
                raise FieldError(field, f"is {count:g}, which is over {most:g} a second")


@dataclass(frozen=True, slots=True)
class Run:
    """A measured slowdown, to fit to or to test on."""

    workload: str  # runs that share this are held out together, and share one vote in a fit
    machine: str
    platform: Platform
    job: Job
    slowdown: float

    def __post_init__(self) -> None:
        check_range("slowdown", self.slowdown)


@dataclass(frozen=True, slots=True)
class Start:
    """A measured start-up time."""

    voice: str  # starts that share this share one vote in a fit
    platform: Platform
    mem_mib: float
    seconds: float
