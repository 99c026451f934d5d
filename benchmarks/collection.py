"""What collection costs a native job, beside the same lab without the plugin.

Run it with benchmarks/run collection.
"""

import argparse
import os
import statistics
import time

from harness import Lab, wait_for
from labkit import cluster, layout

# Prints its elapsed and CPU time, and the CPU time that the collector has used by then.
SPIN = """#!/usr/bin/python3 -IS
import contextlib, glob, sys, time
start = time.perf_counter()
while time.process_time() < float(sys.argv[1]):
    pass
elapsed, collector = time.perf_counter() - start, 0
for process in glob.glob("/proc/[0-9]*"):
    with contextlib.suppress(OSError):
        if open(process + "/comm").read() == "collect\\n":
            collector += int(open(process + "/schedstat").read().split()[0]) / 1e9
print(elapsed / time.process_time(), collector / time.process_time())
"""


def in_turns(lab, rounds, job, repeats=1):
    """The medians with the plugin and without, of each figure that `job` gives."""

    def measure():
        figures = job()
        wait_for(lambda: not lab.queue(), "the job's epilog")
        return figures

    ours, bare = [], []
    for _ in range(rounds):
        ours += [measure() for _ in range(repeats)]
        with (
            lab.changed("plugstack.conf", text=""),
            lab.changed("slurm.conf", replace={"\nProlog=": "\n#Prolog="}),
        ):
            bare += [measure() for _ in range(repeats)]
    return [list(map(statistics.median, zip(*rows, strict=True))) for rows in (ours, bare)]


def spin(lab, seconds):
    return tuple(map(float, lab.sbatch(SPIN, args=[str(seconds)]).stdout.split()))


def empty_job(lab):
    start = time.perf_counter()
    lab.run(["srun", "true"], check=True)
    return [(time.perf_counter() - start) * 1000]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time in each long job")
    args = parser.parse_args()
    paths = layout.Layout(f"{layout.default_name()}-bench")
    try:
        lab = Lab(cluster.up(paths))
        ours, bare = in_turns(lab, 3, lambda: spin(lab, args.seconds))
        print(f"A job of {args.seconds:g} CPU seconds")
        print(f"  elapsed / CPU time   {ours[0]:.4f}, and {bare[0]:.4f} without the plugin")
        print(f"  collector's CPU time {ours[1]:.2%} of the job's")
        ours, bare = in_turns(lab, 3, lambda: empty_job(lab), repeats=15)
        print(f"srun true: {ours[0]:.1f} ms, and {bare[0]:.1f} ms without the plugin")
        print(f"Load: {os.getloadavg()[0]:.1f}")
    finally:
        cluster.down(paths)


if __name__ == "__main__":
    main()
