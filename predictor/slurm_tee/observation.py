"""What one run of one job on one node left behind. The node's epilog writes it as JSON."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_OBSERVATION_BYTES = 64 * 1024

Protection = Literal["none", "sme", "sev", "sev-es", "sev-snp", "sgx"]
# "refused": the node could not give the protection, so no line of the job ran.
# "killed": ended by a signal, as by scancel or the time limit, which a node can't tell apart.
Outcome = Literal["completed", "failed", "killed", "out_of_memory", "refused", "unknown"]

Id = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Seconds = Annotated[float, Field(ge=0, lt=2**40, allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=1024)]
# Safe as a metric's label and on a terminal.
Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,64}$")]
Digits = Annotated[str, Field(pattern=r"^[0-9]{1,19}$")]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class Measured[T](Record):
    """A figure and where it came from. What was not measured is None instead."""

    value: T
    source: Token


class Job(Record):
    id: Id
    restart: Id = 0
    array_id: Id | None = None
    array_task: Id | None = None
    cluster: Text
    partition: Text
    node: Text
    nodes: Id | None = Field(default=None, description="How many nodes the whole job had.")
    uid: Id
    name: Text
    workload: Text = Field(description="--tee-workload, or else the job's name.")
    cpus: Id | None = Field(default=None, description="On this node.")
    memory_bytes: Count | None = Field(
        default=None, description="On this node, less a guest's own needs."
    )
    started_at: Seconds = Field(description="Unix time, before any guest boots.")
    ended_at: Seconds


class Platform(Record):
    protection: Protection = Field(description="The partition's; not given if `emulated`.")
    emulated: bool
    sealed: bool = Field(default=False, description="Run with --tee-sealed, by the node's word.")
    cpu_model: Text | None = None
    numa_nodes: Id | None = Field(default=None, description="How many the allocation spans.")
    epc_bytes: Count | None = Field(default=None, description="The whole node's.")


class Usage(Record):
    """The job's own figures: in a guest they come from its agent, not from QEMU."""

    run_seconds: Measured[Seconds] | None = Field(
        default=None, description="Elapsed, start-up aside."
    )
    cpu_seconds: Measured[Seconds] | None = None
    peak_memory_bytes: Measured[Count] | None = None
    threads: Measured[Count] | None = Field(default=None, description="The most at one time.")
    minor_faults: Measured[Count] | None = None
    major_faults: Measured[Count] | None = None
    read_bytes: Measured[Count] | None = None
    written_bytes: Measured[Count] | None = None
    syscalls: Measured[Count] | None = None


class Guest(Record):
    boot_seconds: Measured[Annotated[dict[Token, Seconds], Field(max_length=16)]] | None = Field(
        default=None, description="By phase, in order. The phases add up to the whole start-up."
    )
    numa_policy: Literal["interleave", "mirror", "local"] | None = None
    numa_bytes: Measured[Annotated[dict[Digits, Count], Field(max_length=1024)]] | None = Field(
        default=None, description="Memory on each NUMA node of the allocation."
    )
    exits: Measured[Count] | None = None
    exit_reasons: Measured[Annotated[dict[Token, Count], Field(max_length=64)]] | None = Field(
        default=None, description="By lower-case reason, such as pause, hlt and npf."
    )

    @property
    def startup_seconds(self) -> float | None:
        return sum(self.boot_seconds.value.values()) if self.boot_seconds else None


class Enclave(Record):
    created: Measured[Count] | None = Field(default=None, description="How many enclaves.")
    debug: Measured[Count] | None = Field(
        default=None, description="How many of those were debug enclaves, which the host can read."
    )
    epc_faults: Measured[Count] | None = Field(
        default=None, description="Exact from a `kprobe`; an upper bound from any other source."
    )


class Profile(Record):
    page_loads: Measured[Annotated[dict[Digits, Count], Field(max_length=64)]] | None = Field(
        default=None, description="By EPC size in bytes."
    )
    overhead_seconds: Measured[Seconds] | None = Field(
        default=None, description="How long the profiler held the job up; part of its run time."
    )


class Observation(Record):
    format: Literal[1]
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")] = Field(
        description="A UUID. The store keeps the first observation with each."
    )
    job: Job
    platform: Platform
    outcome: Outcome
    usage: Usage = Usage()
    guest: Guest | None = None
    enclave: Enclave | None = None
    profile: Profile | None = Field(
        default=None, description="Present for a run with --tee-profile."
    )
