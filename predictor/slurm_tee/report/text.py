"""A report for the terminal, in the manner of seff."""

import contextlib
import pwd
import textwrap
from collections.abc import Callable, Iterator

from slurm_tee.observation import Guest, Measured, Observation
from slurm_tee.report import NodeReport, Report

Rows = Iterator[tuple[str, str]]

_WIDTH = 100
_INDENT = 17
_REASONS_SHOWN = 5
_PROTECTIONS = {
    "none": "none (a native job)",
    "sme": "sme (memory encrypted, with a key that the whole host shares)",
    "sev": "sev (memory encrypted, with a key of its own)",
    "sev-es": "sev-es (memory and registers encrypted, with a key of its own)",
    "sev-snp": "sev-snp (memory and registers encrypted, with a key of its own and integrity)",
    "sgx": "sgx (programs built for the enclave had encrypted memory, with integrity)",
}
# A sealed job does not trust the site, and this report comes from the site.
_SEALED = "yes, by the node's word; the proof is the receipt that `stee-seal open` checks"
_SEALED_IN_EMULATION = "in form only: under emulation the site can read everything"


def render(report: Report) -> str:
    return "\n".join("".join(_line(*row) for row in _rows(node)) for node in report.nodes)


def _line(label: str, value: str) -> str:
    # A job's name could hold line breaks or a terminal's escape codes.
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)
    lines = textwrap.wrap(shown, _WIDTH - _INDENT, break_on_hyphens=False)
    return f"{label + ':':<{_INDENT}}" + ("\n" + " " * _INDENT).join(lines) + "\n"


def _rows(node: NodeReport) -> Rows:
    o = node.observation
    job = o.job
    array = f" ({job.array_id}_{job.array_task})" if job.array_task is not None else ""
    yield "Job ID", f"{job.id}{array}" + (f", restart {job.restart}" if job.restart else "")
    yield "Name", job.name
    if job.workload != job.name:
        yield "Workload", job.workload
    yield "User", _user(job.uid)
    yield "Ran on", f"{job.node}, in partition {job.partition} of cluster {job.cluster}"
    yield "Outcome", o.outcome.replace("_", " ")
    yield "Protection", _protection(node)
    if node.protection:
        if o.platform.sealed:
            yield "Sealed", _SEALED_IN_EMULATION if o.platform.emulated else _SEALED
        yield from _usage_rows(o)
        if o.guest:
            yield from _guest_rows(o.guest, node)
        if o.enclave:
            yield "Enclaves", _figure(o.enclave.created, _count)
            yield "Debug enclaves", _figure(o.enclave.debug, _count)
            faults = o.enclave.epc_faults
            bound = "at most " if faults and faults.source != "kprobe" else ""
            yield "EPC faults", bound + _figure(faults, _count)
    for advice in node.advice:
        yield "Advice", advice


def _protection(node: NodeReport) -> str:
    asked = node.observation.platform.protection
    if node.protection is None:
        return f"none: {asked} could not be given, so the job did not run"
    if node.protection == "emulated":
        return f"NOT PROTECTED: {asked} was emulated, so these are not hardware times"
    if node.protection != asked:
        enclave = node.observation.enclave
        if enclave and enclave.created and enclave.debug and enclave.debug.value:
            share = f"{enclave.debug.value:,} of {enclave.created.value:,}"
            return f"NOT PROTECTED: the host can read debug enclaves, and the job had {share}"
        return "NOT PROTECTED: no production enclave is known to have been created"
    return _PROTECTIONS[node.protection]


def _usage_rows(o: Observation) -> Rows:
    usage, job = o.usage, o.job
    available = usage.run_seconds.value * (job.cpus or 0) if usage.run_seconds else 0

    def cpu(seconds: float) -> str:
        cpus = "1 CPU" if job.cpus == 1 else f"{job.cpus} CPUs"
        return _duration(seconds) + (f", {seconds / available:.0%} of {cpus}" if available else "")

    def memory(peak: int) -> str:
        limit = job.memory_bytes
        return _size(peak) + (f", {peak / limit:.0%} of {_size(limit)}" if limit else "")

    yield "Run time", _figure(usage.run_seconds, _duration)
    yield "CPU time", _figure(usage.cpu_seconds, cpu)
    yield "Peak memory", _figure(usage.peak_memory_bytes, memory)
    yield "Threads", _figure(usage.threads, _count)
    yield "Minor faults", _figure(usage.minor_faults, _count)
    yield "Major faults", _figure(usage.major_faults, _count)
    yield "Read", _figure(usage.read_bytes, _size)
    yield "Written", _figure(usage.written_bytes, _size)
    if usage.syscalls or o.enclave or o.profile:
        yield "System calls", _figure(usage.syscalls, _count)
    if o.profile:
        yield "Page loads", _figure(o.profile.page_loads, _page_loads)


def _guest_rows(guest: Guest, node: NodeReport) -> Rows:
    def placement(sizes: dict[str, int]) -> str:
        parts = [f"{_size(size)} on node {number}" for number, size in sizes.items()]
        if node.numa_imbalance is not None and len(sizes) > 1:
            parts.append(f"imbalance {node.numa_imbalance:.1%}")
        return (f"{guest.numa_policy}: " if guest.numa_policy else "") + ", ".join(parts)

    yield "Start-up", _figure(guest.boot_seconds, _phases)
    yield "NUMA", _figure(guest.numa_bytes, placement)
    yield "KVM exits", _figure(guest.exits, _count)
    if guest.exit_reasons:
        yield "Exit reasons", _figure(guest.exit_reasons, _reasons)


def _figure[T](figure: Measured[T] | None, show: Callable[[T], str]) -> str:
    return f"{show(figure.value)} [{figure.source}]" if figure else "unknown"


def _phases(phases: dict[str, float]) -> str:
    each = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in phases.items())
    return f"{_duration(sum(phases.values()))} ({each})"


def _reasons(reasons: dict[str, int]) -> str:
    ranked = sorted(reasons, key=reasons.__getitem__, reverse=True)
    shown = [r for rank, r in enumerate(ranked) if rank < _REASONS_SHOWN or r == "pause"]
    return ", ".join(f"{reason} {reasons[reason]:,}" for reason in shown)


def _page_loads(loads: dict[str, int]) -> str:
    return ", ".join(f"{count:,} for an EPC of {_size(int(epc))}" for epc, count in loads.items())


def _count(count: int) -> str:
    return f"{count:,}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}-" if days else "") + f"{hour:02}:{minute:02}:{second:02}"


def _size(size: int) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:.{1 if power else 0}f} {units[power]}"


def _user(uid: int) -> str:
    with contextlib.suppress(KeyError):
        return f"{pwd.getpwuid(uid).pw_name} ({uid})"
    return str(uid)
