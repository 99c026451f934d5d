"""What the submit filter costs a real slurmctld, with 100,000 workloads in its table.

Run it with: benchmarks/run filter_cost
"""

import argparse
import os
import random
import statistics
import tempfile
import time

from placement_cluster import EACH, EITHER, Cluster, isolate
from prediction import simulated
from slurm_tee import cluster as slurm
from slurm_tee.model.learner import Learner
from slurm_tee.model.predictor import Model
from slurm_tee.placement.publisher import Publisher

PARTITIONS = {"plain": (64, "tee_asid:0"), "sev": (64, "tee_asid:509"), "sgx": (64, "tee_epc:128")}
TEE_CONF = "[partition sev]\nprotection = sev-snp\n[partition sgx]\nprotection = sgx\nepc = 128"
JOB = ("sbatch", "--hold", "--wrap=true", "-c4", "--mem=8G", "--time=60")
# What a user would have to type with no filter.
BY_HAND = ("--partition=sev", "--gres=tee_asid:1")
TURNS, BATCH = 10, 60


def learner_of(count):
    learner = Learner(Model.prior(), count)
    runs = simulated.run(None, 100, 0), simulated.run(simulated.SNP, 120, 0)
    for index in range(count):
        for run in runs:
            job = run.job.model_copy(update={"workload": f"sample{index}"})
            learner.observe(run.model_copy(update={"job": job}))
    return learner


def submit(cluster, options, names):
    """Seconds for one sbatch. The filter must have found each name that it was to look up."""
    start = time.perf_counter()
    said = cluster.run(*JOB, *options, f"--job-name={','.join(names)}").stderr
    elapsed = time.perf_counter() - start
    assert said.count("history") == len(names) * (EITHER in options or EACH in options), said
    return elapsed


def show(name, seconds):
    seconds = sorted(seconds)
    median, tail = (1e6 * seconds[int(share * len(seconds))] for share in (0.5, 0.99))
    print(f"  {name:34}median {median:6,.0f} µs, 99th percentile {tail:6,.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", type=int, default=100_000)
    args = parser.parse_args()
    isolate()
    rng, learner = random.Random(1), learner_of(args.workloads)
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(f"{folder}/with", PARTITIONS, TEE_CONF) as ours,
        Cluster(f"{folder}/without", PARTITIONS, port=7100) as bare,
    ):
        os.environ["SLURM_CONF"] = str(ours.conf)
        publisher = Publisher(ours.service, learner)

        def publish():
            learner.revision += 1
            start = time.process_time()
            publisher.publish(ours.site, slurm.read(), {})
            return time.process_time() - start

        def names(count=1):
            return [f"sample{rng.randrange(args.workloads)}" for _ in range(count)]

        def in_filter(options, count=1):
            submit(ours, options, names(count))
            return ours.filter_seconds()[-count:]

        first = publish()
        again, warm, placed, plain, reloads, elapsed = [], [], [], [], [], []
        for _ in range(TURNS):
            again.append(publish())
            time.sleep(1)  # the filter looks for a new table once a second
            reloads += in_filter([EITHER])
            for _ in range(BATCH):
                elapsed.append((submit(ours, [EITHER], names()), submit(bare, BY_HAND, names())))
            placed += ours.filter_seconds()[-BATCH:]
            warm += in_filter([EACH], 75)
            for _ in range(10):
                plain += in_filter([])
        size = (ours.service / "workloads").stat().st_size

    print(f"{args.workloads:,} workloads in {size / 2**20:.1f} MiB, load {os.getloadavg()[0]:.1f}")
    print("slurmctld's CPU time in the filter (targets: 100 µs a job, 50 ms a reload)")
    show("SEV or SGX, called back to back", warm)
    show("SEV or SGX, once for each sbatch", placed)
    show("no protection, once for each", plain)
    print(f"  {'the first job after a new table':34}worst  {1e6 * max(reloads):6,.0f} µs")
    with_filter, without = (1 / statistics.mean(times) for times in zip(*elapsed, strict=True))
    ratio = with_filter / without
    print(f"Submissions a second, {len(elapsed)} to each controller by turns (target: 0.9x)")
    print(f"  {with_filter:.0f} with the filter, {without:.0f} without: {ratio:.2f}x")
    print(f"The service's CPU time for a table: {first:.1f} s at first, then {max(again):.2f} s")


if __name__ == "__main__":
    main()
