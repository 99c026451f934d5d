"""One cost model for each protection: what a job is exposed to there.

A slowdown is the sum of exposure times cost over a model's terms. This file has the exposures;
the costs are data (prior.json). Neither is ever negative, so more of anything never predicts less.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from slurm_tee.model.features import Job, Platform

# The usable EPC and the threads of the machine behind the first-generation figures.
PUBLISHED_EPC_MIB = 93.5
_PUBLISHED_THREADS = 6
# Processors before Ice Lake's servers reserve at most 256 MiB; those since, gigabytes.
_LARGE_EPC_MIB = 512


class Exposure(NamedTuple):
    """The three differ where a feature is missing, which is what widens the interval."""

    low: float
    value: float
    high: float
    counted: bool = False  # a measured count for each second of the run


Exposures = dict[str, Exposure]
_ALWAYS = Exposure(1, 1, 1)


def _rate(count: float | None, job: Job, unknown_up_to: float, threads: float = 1) -> Exposure:
    if count is None or job.native_seconds is None:
        return Exposure(0, 0, unknown_up_to)
    rate = count / job.native_seconds / threads
    return Exposure(rate, rate, rate, counted=True)


def _spill(platform: Platform, job: Job) -> Exposure:
    """The share of memory outside the EPC, which stands in for page loads that nobody counted."""
    share = max(0.0, 1 - (platform.epc_mib or PUBLISHED_EPC_MIB) / job.mem_mib)
    # Threads ask for pages together, but the driver serves them one at a time.
    fewest, likely, most = (job.cpus,) * 3 if job.cpus else (1, _PUBLISHED_THREADS, 16)
    return Exposure(
        share * math.sqrt(fewest / _PUBLISHED_THREADS) if platform.epc_mib else 0,
        share * math.sqrt(likely / _PUBLISHED_THREADS),
        share * math.sqrt(most / _PUBLISHED_THREADS),
    )


def _enclave(platform: Platform, job: Job) -> Exposures:
    loads = _rate(job.page_loads, job, 0)
    paging = {"page_load": loads} if loads.counted else {"spill": _spill(platform, job)}
    return {"base": _ALWAYS, **paging, "syscall": _rate(job.syscalls, job, 5e4, job.cpus or 1)}


def _remote_memory(platform: Platform) -> Exposure:
    """The share of threads that are far from a guest's memory, when it is pinned on one node."""
    if platform.numa == "interleave":
        return Exposure(0, 0, 0)
    nodes = (platform.numa_nodes,) * 3 if platform.numa_nodes else (1, 2, 8)
    low, value, high = (1 - 1 / n for n in nodes)
    # Mirroring should cost nothing, but a kernel that ignores it leaves memory as `local` does.
    return Exposure(0, 0, high) if platform.numa == "mirror" else Exposure(low, value, high)


def _guest(platform: Platform, job: Job) -> Exposures:
    threads = job.cpus or 1
    return {
        "base": _ALWAYS,
        "remote_memory": _remote_memory(platform),
        "exit": _rate(job.exits, job, 2e3, threads),
        # Each thread waits longer for a lock as more threads want it.
        "pause_exit": _rate(job.pause_exits, job, 30 * (job.cpus or 128), threads),
        "io_byte": _rate(job.io_bytes, job, 5e6),
    }


def _host(platform: Platform, job: Job) -> Exposures:
    return {"base": _ALWAYS}


def startup_exposures(mem_mib: float) -> Exposures:
    gib = mem_mib / 1024
    return {"startup": _ALWAYS, "startup_per_gib": Exposure(gib, gib, gib)}


class CostModel(NamedTuple):
    family: str  # its costs in prior.json
    exposures: Callable[[Platform, Job], Exposures]
    features: tuple[str, ...]  # the optional ones that it uses


_SEV = CostModel("sev", _guest, ("cpus", "io_bytes", "exits", "pause_exits"))
_SGX = CostModel("sgx", _enclave, ("epc_mib", "cpus", "page_loads", "syscalls"))
_SGX_LARGE = _SGX._replace(family="sgx-large-epc")
_MODELS = {
    "none": CostModel("none", _host, ()),
    "sme": CostModel("sme", _host, ()),
    "sev": _SEV,
    "sev-es": _SEV,
    "sev-snp": _SEV,
    "sgx": _SGX,
}


def cost_model(platform: Platform) -> CostModel:
    model = _MODELS[platform.protection]
    return _SGX_LARGE if model is _SGX and (platform.epc_mib or 0) > _LARGE_EPC_MIB else model


def platform_name(platform: Platform) -> str:
    """Platforms of one name share what the site has learnt, and no others do."""
    name = _SGX_LARGE.family if cost_model(platform) is _SGX_LARGE else platform.protection
    return f"emulated-{name}" if platform.emulated else name
