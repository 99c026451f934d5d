"""The two files that the submit filter reads. Both are text, and neither holds a user's words.

`placement` is small. The filter reads it again whenever its first line changes.

    slurm-tee placement 1 STAMP
    expires at TIME
    memory def_mem_per_cpu MIB
    partition NAME PLATFORM CPUS MIB GRES
    nodes NAME {CPUS MIB}
    free NAME {TIME SHARE}
    prior PLATFORM UP-TO-CPUS BASIS {UP-TO-MIB SLOWDOWN HIGH STARTUP STARTUP-HIGH}
    end

`workloads` is a hash table, of which the filter reads one bucket for a job: a header of 64 bytes,
an offset of 10 bytes for each bucket and one for the end, and then the lines

    KEY UID CPUS MIB NATIVE-SECONDS {PLATFORM=SLOWDOWN,HIGH,BASIS}

A key only spreads the lines over the buckets. It does not hide a name, so the file is private.
"""

import itertools
import time
from collections.abc import Collection, Iterable, Iterator, Mapping

from slurm_tee.config.protections import GRES, PROTECTIONS
from slurm_tee.model.features import Job, Platform
from slurm_tee.model.predictor import Model, Prediction
from slurm_tee.placement.waits import Pool

# These four are also in spank_tee/filter/slurm_tee/history.lua.
_HEADER_BYTES, _OFFSET_BYTES = 64, 10
_NAME_BYTES = 256
_MODULUS = 17592186044399

_CPU_STEPS = [2**power for power in range(10)]
_MIB_STEPS = [round(2 ** (quarter / 4)) for quarter in range(4 * 4, 4 * 24 + 1)]


def label(platform: Platform) -> str:
    """Such as sev-snp, sev-snp:local or sgx:65536."""
    if platform.epc_mib:
        return f"{platform.protection}:{platform.epc_mib:.0f}"
    return platform.protection + ("" if platform.numa == "interleave" else f":{platform.numa}")


def _figures(values: Iterable[float]) -> str:
    return " ".join(f"{value:.3f}".rstrip("0").rstrip(".") for value in values)


def prior_lines(model: Model, platform: Platform) -> list[str]:
    """What the model predicts from a job's size alone. A job takes the next step up."""
    # A job that just fits the EPC must not be rounded up to one that doesn't.
    sizes = sorted({*_MIB_STEPS, int(platform.epc_mib or _MIB_STEPS[0])})
    rows = {}
    for cpus in _CPU_STEPS:
        found = [model.predict(platform, Job(mib, cpus)) for mib in sizes]
        steps = (
            _figures((mib, p.slowdown, p.high, p.startup_seconds, p.startup_high))
            for mib, p in zip(sizes, found, strict=True)
        )
        basis = "site" if all(p.basis == "site" for p in found) else "prior"
        rows[cpus] = f"{basis} {' '.join(steps)}"
    runs = itertools.groupby(rows, rows.__getitem__)
    return [f"prior {label(platform)} {max(alike)} {row}" for row, alike in runs]


def _partition_lines(name: str, platform: Platform, pool: Pool | None) -> Iterator[str]:
    pool = pool or Pool(0, 0, {}, [], [])
    kind = PROTECTIONS[platform.protection].kind
    gres = pool.gres.get(GRES[kind], 0) if kind in GRES else 0
    yield f"partition {name} {label(platform)} {pool.cpus} {pool.mib} {gres}"
    yield f"nodes {name} {_figures(itertools.chain(*pool.shapes))}"
    yield f"free {name} {' '.join(f'{start:.1f} {share:.7f}' for start, share in pool.free)}"


def placement(
    platforms: Mapping[str, Platform],
    pools: Mapping[str, Pool],
    priors: Iterable[str],
    memory: Mapping[str, int],
    expires: float,
) -> bytes:
    lines = [f"slurm-tee placement 1 {time.time_ns()}", f"expires at {expires:.0f}"]
    lines += [f"memory {name} {mib}" for name, mib in memory.items()]
    for name, platform in platforms.items():
        lines += _partition_lines(name, platform, pools.get(name))
    return "\n".join([*lines, *priors, "end", ""]).encode()


def workload_line(
    uid: int,
    name: str,
    cpus: int,
    mib: float,
    native_seconds: float,
    predictions: Mapping[str, Prediction],
) -> tuple[int, bytes]:
    """The key, and the line. The predictions are by platform label."""
    key = int.from_bytes(b"%d:%b" % (uid, name.encode(errors="replace")[:_NAME_BYTES])) % _MODULUS
    line = f"\n{key} {uid} {cpus} {max(1, mib):.0f} {native_seconds:.2f}"
    for platform, p in predictions.items():
        line += f" {platform}={p.slowdown:.3f},{p.high:.3f},{p.basis}"
    return key, line.encode()


def workloads(lines: Collection[tuple[int, bytes]]) -> bytes:
    buckets = [b""] * (len(lines) // 2 + 1)
    for key, line in lines:
        buckets[key % len(buckets)] += line
    first = _HEADER_BYTES + _OFFSET_BYTES * (len(buckets) + 1)
    offsets = itertools.accumulate(map(len, buckets), initial=first)
    header = f"slurm-tee workloads 1 {len(buckets)}".ljust(_HEADER_BYTES - 1).encode()
    return b"".join([header, b"\n", *(b"%09d " % offset for offset in offsets), *buckets, b"\n"])
