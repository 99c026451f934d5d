"""What the benchmarks share: a lab of their own, timing, and figures beside their baselines."""

import argparse
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import Lab
from labkit import cluster, layout

Pairs = Sequence[tuple[float, float]]  # ours, the baseline's


@contextmanager
def own_lab() -> Iterator[Lab]:
    """A fresh one, which is stopped on SIGTERM too."""
    paths = layout.Layout(f"{layout.default_name()}-bench")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster.down(paths)
    try:
        yield Lab(cluster.up(paths))
    finally:
        cluster.down(paths)


def timed(*argv: str | Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the MiB of the largest process, which is at least this one's."""
    os.sync()
    start = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, argv
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def show(name: str, baseline: str, pairs: Pairs, target: str = "", unit: str = "s") -> None:
    """The target says how the two are compared."""
    if target.endswith("more"):
        compared = f"{statistics.median(a - b for a, b in pairs):+.3f} {unit}"
    elif target.endswith("faster"):
        compared = f"{statistics.median(b / a for a, b in pairs):.2f}x faster"
    else:
        compared = f"{statistics.median(a / b for a, b in pairs):.2f}x"
    ours, theirs = (f"{statistics.median(side):.3g} {unit}" for side in zip(*pairs, strict=True))
    print(f"{name:30}{ours:>11}  {baseline:26}{theirs:>11}  {compared:14}{target}", flush=True)


def main(description: str | None, known: Sequence[Callable[[Lab, int], None]]) -> None:
    parts = {part.__name__: part for part in known}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"{min(unknown)} is none of {', '.join(parts)}")
    with own_lab() as lab:
        print("The guests have no SEV, so these are not the times of a real TEE.")
        for name in args.parts or parts:
            parts[name](lab, args.rounds)
