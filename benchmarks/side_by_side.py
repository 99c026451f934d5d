"""Runs a benchmark's parts in a lab of their own, and prints figures beside their baselines."""

import argparse
import signal
import statistics
from collections.abc import Callable, Sequence

from harness import Lab
from labkit import cluster, layout

Pairs = Sequence[tuple[float, float]]  # ours, the baseline's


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
    paths = layout.Layout(f"{layout.default_name()}-bench")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        lab = Lab(cluster.up(paths))
        print("The guests have no SEV, so these are not the times of a real TEE.")
        for name in args.parts or parts:
            parts[name](lab, args.rounds)
    finally:
        cluster.down(paths)
