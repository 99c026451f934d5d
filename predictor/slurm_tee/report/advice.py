"""Plain advice, where a job's numbers call for it. The thresholds are rules of thumb."""

from slurm_tee.observation import Observation
from slurm_tee.report.figures import numa_imbalance

PAUSE_EXITS_PER_CPU_SECOND = 1_000
# At some 10 microseconds each, either of these is a tenth of a second in every second.
EPC_FAULTS_PER_SECOND = 10_000
ENCLAVE_SYSCALLS_PER_SECOND = 10_000
NUMA_IMBALANCE = 0.1


def advise(o: Observation) -> list[str]:
    rules = [_refused, _out_of_memory, _debug_enclaves]
    if not o.platform.emulated:
        # Emulated times and counts say nothing of what the hardware would do.
        rules += [_slow_start, _uneven_memory, _pause_exits, _epc_thrashing, _enclave_syscalls]
    return [advice for rule in rules if (advice := rule(o))]


def _per_second(count: int, o: Observation) -> float:
    # Every program has a burst as it starts, which must not count as a rate.
    return count / max(o.usage.run_seconds.value, 1.0) if o.usage.run_seconds else 0.0


def _refused(o: Observation) -> str | None:
    if o.outcome != "refused":
        return None
    return "The node could not give the protection. The job's stderr has the cause and the remedy."


def _out_of_memory(o: Observation) -> str | None:
    if o.outcome != "out_of_memory":
        return None
    return "The job ran out of memory. Ask for more with --mem."


def _debug_enclaves(o: Observation) -> str | None:
    if not (o.enclave and o.enclave.debug and o.enclave.debug.value):
        return None
    return "Sign the job's programs for production. With --sensitivity, debug enclaves are refused."


def _uneven_memory(o: Observation) -> str | None:
    if (numa_imbalance(o.guest) or 0) <= NUMA_IMBALANCE:
        return None
    return (
        "The guest's memory was spread unevenly, which costs bandwidth. Some NUMA node probably "
        "had too little free: try --exclusive, and tell your administrator if it happens again."
    )


def _slow_start(o: Observation) -> str | None:
    run = o.usage.run_seconds
    startup = o.guest.startup_seconds if o.guest else None
    if o.outcome != "completed" or not run or (startup or 0) <= run.value:
        return None
    return (
        "Starting the guest took longer than the work. Put several such runs in one job, "
        "whose steps share one guest, or ask for less memory, which starts faster."
    )


def _pause_exits(o: Observation) -> str | None:
    if not o.guest or not o.guest.exit_reasons:
        return None
    rate = _per_second(o.guest.exit_reasons.value.get("pause", 0), o) / (o.job.cpus or 1)
    if rate <= PAUSE_EXITS_PER_CPU_SECOND:
        return None
    return (
        f"Threads spun on locks: each CPU made {rate:,.0f} PAUSE exits a second. "
        "Use fewer threads, or ask for exclusive cores with --exclusive."
    )


def _epc_thrashing(o: Observation) -> str | None:
    faults = o.enclave.epc_faults if o.enclave else None
    if not faults or (rate := _per_second(faults.value, o)) <= EPC_FAULTS_PER_SECOND:
        return None
    remedy = "Use --tee=sev, whose protected memory has no such limit."
    if faults.source == "kprobe":
        return f"The enclave thrashed, with {rate:,.0f} EPC faults a second. {remedy}"
    peak, epc = o.usage.peak_memory_bytes, o.platform.epc_bytes
    if peak and epc and peak.value <= epc:
        return None
    return f"The enclave may have thrashed, with up to {rate:,.0f} EPC faults a second. {remedy}"


def _enclave_syscalls(o: Observation) -> str | None:
    calls = o.usage.syscalls if o.enclave else None
    if not calls or (rate := _per_second(calls.value, o)) <= ENCLAVE_SYSCALLS_PER_SECOND:
        return None
    return (
        f"The job made {rate:,.0f} system calls a second, which are costly from an enclave. "
        "Read and write in larger pieces, or use --tee=sev."
    )
