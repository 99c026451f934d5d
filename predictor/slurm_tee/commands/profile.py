"""Measure a native run, and predict its slowdown from that.

Runs the command here, and counts the memory, system calls and would-be EPC page loads of all its
processes. The exit status is the command's.
"""

import argparse
import dataclasses
import json
import os
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_tee import units
from slurm_tee.errors import UserError
from slurm_tee.model.features import MIB, Job, Platform

if TYPE_CHECKING:
    from slurm_tee.profiler.command import Profile

_NO_SYSCALLS = "System calls can't be counted here without privilege; sbatch --tee-profile can."
_NO_LOADS = "Page loads are unknown: the kernel would not let the command be traced."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--epc",
        action="append",
        metavar="SIZE",
        help="count page loads for this EPC; may be repeated (default: each size at the site)",
    )
    parser.add_argument(
        "--overhead",
        default="10",
        metavar="PERCENT|all",
        help="time to spend on sampling, from 1 to 100 (default: %(default)s); `all` watches the "
        "whole run, which counts best, but is many times slower",
    )
    parser.add_argument(
        "--json", action="store_true", help="print JSON; the command's output goes to stderr"
    )
    parser.add_argument(
        "--watch",
        type=Path,
        metavar="CGROUP",
        help="for --tee-profile: sample your processes in this cgroup until stdin closes",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run(args: argparse.Namespace) -> int:
    from slurm_tee.model import site
    from slurm_tee.model.costs import PUBLISHED_EPC_MIB
    from slurm_tee.model.predictor import Model
    from slurm_tee.profiler.command import profile

    overhead = _overhead(args.overhead)
    # As in stee predict, the question is what the hardware would cost.
    real = [dataclasses.replace(platform, emulated=False) for platform in site.platforms()]
    platforms = real or [Platform("sev"), Platform("sgx", PUBLISHED_EPC_MIB)]
    if args.epc:
        platforms = [platform for platform in platforms if not platform.epc_mib]
        platforms += [Platform("sgx", units.mebibytes(size, "epc")) for size in args.epc]
    sizes = [round(platform.epc_mib * MIB) for platform in platforms if platform.epc_mib]
    command = args.command[args.command[:1] == ["--"] :]
    if bool(command) == bool(args.watch):
        raise UserError("name a command to profile: stee profile -- COMMAND")
    if args.watch:
        return _watch(args.watch, sizes, overhead)

    model = Model.load()
    measured = profile(command, sizes, overhead, sys.stderr.fileno() if args.json else None)
    # A run that failed says little about one that works.
    wanted = platforms if measured.exit_status == 0 else []
    predictions = {p: model.predict(p, _job(measured, p)) for p in wanted}
    notes = [_NO_SYSCALLS] * (measured.syscalls is None) + [_NO_LOADS] * (
        measured.page_loads is None
    )
    if measured.exit_status:
        notes = [f"The command ended with status {measured.exit_status}, so nothing is predicted."]
    if args.json:
        rows = [
            {"protection": p.protection, "epc_mib": p.epc_mib}
            | row.as_json(measured.native_seconds)
            for p, row in predictions.items()
        ]
        print(json.dumps(measured._asdict() | {"predictions": rows, "notes": notes}))
    else:
        from slurm_tee.model.wording import describe

        print(*_table(measured), *notes, sep="\n")
        for platform, prediction in predictions.items():
            print(f"\n{describe(platform, prediction, measured.native_seconds)}")
    return measured.exit_status


def _overhead(text: str) -> float:
    from slurm_tee.profiler.sampler import CONTINUOUS

    if text.lower() == "all":
        return CONTINUOUS
    percent = units.number(text.removesuffix("%"), "overhead")
    if not 1 <= percent <= 100:
        raise UserError(f"overhead is {percent:g}; expected 1 to 100, or all")
    return percent / 100


def _job(measured: "Profile", platform: Platform) -> Job:
    return Job(
        max(measured.peak_memory_bytes / MIB, 1),
        min(measured.threads, max(1, round(measured.cpu_seconds / measured.native_seconds))),
        measured.native_seconds,
        measured.syscalls,
        (measured.page_loads or {}).get(round((platform.epc_mib or 0) * MIB)),
    )


def _table(measured: "Profile") -> list[str]:
    rows = {
        "Native time": f"{measured.native_seconds:.2f} s "
        f"(sampling added {measured.overhead_seconds:.2f} s)",
        "CPU time": f"{measured.cpu_seconds:.2f} s",
        "Resident memory": f"{measured.peak_memory_bytes / MIB:,.0f} MiB",
        "Threads": str(measured.threads),
        "System calls": "unknown" if measured.syscalls is None else f"{measured.syscalls:,}",
    }
    for size, loads in (measured.page_loads or {}).items():
        rows[f"Page loads, {size / MIB:g} MiB EPC"] = f"{loads:,}"
    return [f"{name + ':':28}{value}" for name, value in rows.items()]


def _watch(cgroup: Path, sizes: list[int], overhead: float) -> int:
    from slurm_tee.profiler import marks
    from slurm_tee.profiler.processes import Proc
    from slurm_tee.profiler.sampler import Sampler

    if not (cgroup / "cgroup.procs").exists():
        raise UserError(f"{cgroup} is not a cgroup")
    # We share the job's memory limit: if it is reached, let the kernel end us and not the job.
    Path("/proc/self/oom_score_adj").write_text("1000")
    # This takes some of that memory, so it must come before the job has grown.
    marks.measure()
    proc = Proc()
    sampler = Sampler(lambda: proc.own_in_cgroup(cgroup), sizes, overhead, proc)
    sampler.watch(
        lambda seconds: not select.select([0], [], [], seconds)[0] or bool(os.read(0, 512))
    )
    print(f"[profile]\noverhead_seconds={sampler.overhead_seconds:.3f}")
    if loads := sampler.page_loads:
        print("[page_loads]", *(f"{size}={count}" for size, count in loads.items()), sep="\n")
    return 0
