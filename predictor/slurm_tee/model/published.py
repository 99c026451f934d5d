"""Reads the run times that Akram et al. published (github.com/lbnl-cybersecurity/tee-hpc)."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from slurm_tee import units
from slurm_tee.errors import UserError
from slurm_tee.model.costs import PUBLISHED_EPC_MIB
from slurm_tee.model.features import Job, Platform, Run
from slurm_tee.model.tables import Row, read_table

KEYS = ("benchmark", "benchmarks")
TIMES = "(?:native_(?:time|def|inter)|sgx_time|qemu_).*"
SIZES_FILE = "working_sets.csv"
# Their files name no machine in a column, so these go by the file's name: (NUMA nodes, threads).
_SEV_MACHINES = {"7401P": (4, 24), "7702": (2, 128), "7402P": (1, 24)}
_SGX_MACHINE, _SGX_THREADS = "i7-8700", 6


def _identity(benchmark: str) -> tuple[str, str]:
    """The program and its input, from spellings such as bt.x_C, bt.C.x and bc-road."""
    words = [word for word in re.split(r"[._ -]+", benchmark.lower()) if word != "x"]
    return words[0] if words else "", " ".join(words[1:])


def _sizes(file: Path) -> dict[tuple[str, str], float]:
    if not file.exists():
        raise UserError(f"{file} is missing; it needs the columns workload, input, working_set_gb")
    return {
        (row.text("workload").lower(), row.text("input").lower()): 1024
        * row.need("working_set_gb", units.number)
        for row in read_table(file, ("working_set_gb",), "working_set_gb")
    }


def _column(row: Row, prefix: str) -> str | None:
    return next((name for name in row.cells if name.startswith(prefix)), None)


def _comparisons(file: Path, row: Row) -> Iterator[tuple[str, Platform, int, str, str]]:
    """Machine, platform and threads, and the beginnings of the native and the TEE column."""
    if _column(row, "sgx_time"):
        platform = Platform("sgx", PUBLISHED_EPC_MIB)
        yield _SGX_MACHINE, platform, _SGX_THREADS, "native_time", "sgx_time"
        return
    machine = next((name for name in _SEV_MACHINES if name.lower() in file.name.lower()), None)
    if machine is None:
        raise UserError(f"{file}: its name must hold the machine's: {', '.join(_SEV_MACHINES)}")
    nodes, threads = _SEV_MACHINES[machine]
    yield machine, Platform("sev", None, nodes, "local"), threads, "native_def", "qemu_sev_def"
    if _column(row, "native_inter"):
        yield machine, Platform("sev", None, nodes), threads, "native_inter", "qemu_sev_inter"


def runs_of(file: Path, rows: list[Row]) -> Iterator[Run]:
    """A program counts as one workload, whatever its input, so that all of it is held out."""
    sizes = _sizes(file.with_name(SIZES_FILE))
    for row in rows:
        benchmark = row.text("benchmark") or row.text("benchmarks")
        if not benchmark and not row.text(_column(row, "native") or "native"):
            continue
        program, _ = identity = _identity(benchmark)
        if identity not in sizes:
            raise UserError(f"{row.place}: {SIZES_FILE} has no row for {benchmark!r}")
        for machine, platform, threads, *prefixes in _comparisons(file, row):
            native, protected = (row.need(_column(row, p) or p, units.seconds) for p in prefixes)
            with row.blame():
                job = Job(sizes[identity], threads, native)
                yield Run(program, machine, platform, job, protected / native)


def files_in(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if f.suffix.lower() == ".csv" and f.name != SIZES_FILE]
    if not files:
        raise UserError(f"{folder} holds no CSV file of run times")
    return sorted(files)


def read(folder: Path) -> list[Run]:
    return [
        run for file in files_in(folder) for run in runs_of(file, read_table(file, KEYS, TIMES))
    ]


def profiled(runs: list[Run], file: Path) -> list[Run]:
    """Those SGX runs again, with the page loads that a table gives for their workloads."""
    rows = read_table(file, ("page_loads",), "page_loads")
    loads = {row.text("workload").lower(): row.need("page_loads", units.number) for row in rows}
    return [
        replace(run, job=replace(run.job, page_loads=loads[run.workload]))
        for run in runs
        if run.platform.protection == "sgx" and run.workload in loads
    ]
