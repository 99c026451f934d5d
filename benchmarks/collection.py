"""What collection costs a native job, beside the same lab without the plugin.

Run it with benchmarks/run collection.
"""

import argparse
import os
import statistics

from harness import wait_for
from side_by_side import own_lab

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


def spin(lab, seconds):
    job = lab.sbatch(SPIN, args=[str(seconds)])
    wait_for(lambda: not lab.queue(), "the job's epilog")
    return tuple(map(float, job.stdout.split()))


def in_turns(lab, seconds):
    """The medians of each figure in three jobs, with the plugin and without."""
    ours, bare = [], []
    for _ in range(3):
        ours.append(spin(lab, seconds))
        with (
            lab.changed("plugstack.conf", text=""),
            lab.changed("slurm.conf", replace={"\nProlog=": "\n#Prolog="}),
        ):
            bare.append(spin(lab, seconds))
    return [list(map(statistics.median, zip(*rows, strict=True))) for rows in (ours, bare)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time in each job")
    args = parser.parse_args()
    with own_lab() as lab:
        ours, bare = in_turns(lab, args.seconds)
    print(f"A job of {args.seconds:g} CPU seconds")
    print(f"  elapsed / CPU time   {ours[0]:.4f}, and {bare[0]:.4f} without the plugin")
    print(f"  collector's CPU time {ours[1]:.2%} of the job's")
    print(f"Load: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
