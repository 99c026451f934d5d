"""What --tee=sgx adds to a container engine's own start, in a lab of its own.

Run it with: benchmarks/run containers
"""

import argparse
import os
import shlex
import statistics
import time

from harness import wait_for
from labkit.sgx import APPTAINER, default_image
from sgx.rig import configured
from side_by_side import own_lab

TARGET_MS = 100
CLOCK = ["date", "+%s%N"]
PLAIN = ["--partition=plain", "--mem=500"]
REFERENCE = "localhost/lab:1"


def images(lab):
    """The engine, the image, and the command that a user would type in a plain job."""
    root = default_image(lab.paths)
    if APPTAINER.exists():
        sif = lab.paths.work / "lab.sif"
        lab.run([APPTAINER, "build", sif, root], check=True)
        for form, image in ("folder", root), ("SIF", sif):
            path = f"PATH={APPTAINER.parent}:/usr/bin"
            yield "apptainer", form, image, ["env", path, APPTAINER, "exec", "--userns", image]
    else:
        print("No rows for Apptainer: contrib/setup needs micromamba to install it")
    load = f"tar -C {shlex.quote(str(root))} -c . | podman import - {REFERENCE}"
    lab.run(["sh", "-c", load], check=True)
    podman = ["podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]
    yield "podman", "reference", REFERENCE, [*podman, "run", "--rm", "--network=host", REFERENCE]


def until_first_command(lab, srun):
    """Milliseconds from the start of srun to the start of its command."""
    argv = ["sh", "-c", f'{shlex.join(CLOCK)}; exec "$@"', "-", "srun", *srun, *CLOCK]
    before, after = map(int, lab.run(argv, check=True).stdout.split())
    return (after - before) / 1e6


def in_turns(measure, ways, rounds):
    times = [[measure(way) for way in ways] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def time_jobs(lab, ours, by_hand, rounds):
    def measure(way):
        wait_for(lambda: not lab.queue(), "the last job's epilog")
        return until_first_command(lab, way)

    return in_turns(measure, [PLAIN, PLAIN + by_hand, ours], rounds)


def time_steps(lab, ours, by_hand, rounds):
    jobs = [lab.submit("echo up; exec sleep 3000", *o).wait_for_output("up") for o in (PLAIN, ours)]
    plain, contained = ([f"--jobid={job.id}", "--overlap"] for job in jobs)
    ways = [plain, plain + by_hand, contained]
    times = in_turns(lambda way: until_first_command(lab, way), ways, rounds)
    for job in jobs:
        job.cancel().wait()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with own_lab() as lab:
        started, worst = time.monotonic(), float("-inf")
        print(f"Median ms to the first command, of {rounds} rounds")
        print(f"{'':28}{'native':>8}{'by hand':>9}{'--tee=sgx':>11}{'added':>7}")
        for engine, form, image, by_hand in images(lab):
            ours = ["--tee=sgx", f"--tee-image={image}", "--mem=500"]
            with configured(lab, engine):
                for what, measure in ("job", time_jobs), ("step", time_steps):
                    native, theirs, own = measure(lab, ours, by_hand, rounds)
                    worst = max(worst, own - theirs)
                    name = f"{engine}, {form}, {what}"
                    print(f"{name:28}{native:8.0f}{theirs:9.0f}{own:11.0f}{own - theirs:+7.0f}")
        print(f"At most {worst:+.0f} ms; the target is {TARGET_MS} ms")
        print(f"Load {os.getloadavg()[0]:.1f}; took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
