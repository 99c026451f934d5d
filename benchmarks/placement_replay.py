"""Replays a queue on a real slurmctld under four policies, and compares their mean turnaround.

Run it with: benchmarks/run placement_replay [SCENARIO...]
docs/placement.md gives the method.
"""

import argparse
import dataclasses
import heapq
import math
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from labkit.layout import DATA
from placement_cluster import EITHER, Cluster, isolate
from service.samples import measured, observation
from slurm_tee import cluster as slurm
from slurm_tee.model import published
from slurm_tee.model.costs import startup_exposures
from slurm_tee.model.features import Job, Platform
from slurm_tee.model.fitting import fit_prior
from slurm_tee.model.learner import Learner
from slurm_tee.model.predictor import Model
from slurm_tee.placement.publisher import Publisher

POLICIES = {"any": "any eligible", "always": "always SEV", "ours": "ours", "oracle": "oracle"}
KINDS = ("sev", "sgx")
CPUS = 6  # of each job, as in the published SGX runs
# With gigabytes of EPC (Lutsch et al., EDBT 2025): random access, lock contention, and the median.
LARGE_EPC = dict.fromkeys(["bc", "bfs", "cc", "pr", "tc"], 2.9) | {"sssp": 4.1}
LARGE_EPC_OTHERS = 1.11


class Scenario(NamedTuple):
    about: str
    slots: dict[str, int]  # jobs that run at once
    load: float  # the work that arrives, over what SEV alone could do
    copies: int  # of each workload
    speed: int  # published seconds in one of the replay
    epc_mib: int = 94
    longest: float = math.inf  # native seconds


SCENARIOS = {
    "light": Scenario("published times, light load", {"sev": 6, "sgx": 6}, 0.6, 4, 50),
    "heavy": Scenario("published times, heavy load", {"sev": 6, "sgx": 6}, 1.3, 7, 50),
    "scarce": Scenario(
        "SIMULATED: scarce SEV, short jobs, 64 GiB of EPC",
        *({"sev": 3, "sgx": 6}, 1.3, 7, 15, 65536, 130),
    ),
}


class Workload(NamedTuple):
    name: str
    mib: int
    native: float
    seconds: dict[str, float]  # the truth on each kind, with the start-up


def workloads(runs, scenario):
    """Native times are the SGX machine's. SEV's slowdowns are the 7401P's, interleaved."""
    found = []
    for run in runs:
        if run.platform.protection != "sgx" or run.job.native_seconds > scenario.longest:
            continue
        guest = next(
            other
            for other in runs
            if (other.workload, other.job.mem_mib) == (run.workload, run.job.mem_mib)
            and (other.machine, other.platform.numa) == ("7401P", "interleave")
        )
        large = LARGE_EPC.get(run.workload, LARGE_EPC_OTHERS)
        slowdowns = {"sev": guest.slowdown, "sgx": large if scenario.epc_mib > 94 else run.slowdown}
        mib, native = math.ceil(run.job.mem_mib), run.job.native_seconds
        seconds = {
            kind: (
                Model.prior().predict(Platform(kind), Job(mib)).startup_seconds + native * factor
            )
            / scenario.speed
            for kind, factor in slowdowns.items()
        }
        found.append(Workload(run.workload, mib, native / scenario.speed, seconds))
    return found


def hastened(model, speed):
    def scaled(cost):
        return cost._replace(low=cost.low / speed, value=cost.value / speed, high=cost.high / speed)

    families = {
        family: costs | {term: scaled(costs[term]) for term in startup_exposures(1)}
        for family, costs in model.families.items()
    }
    return dataclasses.replace(model, families=families)


class HeldOut(Learner):
    """Knows one native run of each workload, and predicts it by a prior fitted without it."""

    def __init__(self, runs, mix, speed):
        super().__init__(hastened(Model.prior(), speed))
        self._priors = {w.name: fit_prior([r for r in runs if r.workload != w.name]) for w in mix}
        for each in mix:
            job = {"uid": 0, "workload": each.name, "cpus": CPUS, "memory_bytes": each.mib << 20}
            usage = dict.fromkeys(["peak_memory_bytes", "read_bytes", "written_bytes"])
            usage["run_seconds"] = measured(each.native)
            self.observe(observation(1, job=job, usage=usage))
        assert len(self.workloads()) == len(mix)

    def predict_workload(self, workload, platform):
        return workload.predict(self._priors[workload.name], platform)


def arrivals(mix, scenario, rng):
    """Poisson's: uniform instants over the span that gives the load."""
    queue = mix * scenario.copies
    rng.shuffle(queue)
    span = sum(w.seconds["sev"] for w in queue) / scenario.slots["sev"] / scenario.load
    return list(zip(sorted(rng.uniform(0, span) for _ in queue), queue, strict=True))


class Policy:
    """One policy's own two partitions, and what became of its jobs."""

    def __init__(self, name, cluster, slots, seed):
        self.name, self._cluster, self._slots = name, cluster, slots
        self._rng = random.Random(seed)
        self._log = cluster.folder / f"{name}.starts"
        self._log.touch()
        self.jobs = []  # the time of submission, the workload, and the kinds asked for

    def starts(self):
        rows = map(str.split, self._log.read_text().splitlines())
        return {int(index): (kind[-3:], float(when)) for index, kind, when in rows}

    def _true_end(self, kind, workload):
        now, starts, waiting = time.time(), self.starts(), []
        free = [now] * self._slots[kind]
        for index, (_, other, kinds) in enumerate(self.jobs):
            if kinds == [kind] and index in starts:
                free.append(starts[index][1] + other.seconds[kind])
            elif kinds == [kind]:
                waiting.append(other.seconds[kind])
        free = sorted(free)[-self._slots[kind] :]
        for seconds in waiting:
            heapq.heapreplace(free, free[0] + seconds)
        return free[0] + workload.seconds[kind]

    def _kinds(self, workload):
        if self.name == "oracle":
            return [min(KINDS, key=lambda kind: self._true_end(kind, workload))]
        return ["sev"] if self.name == "always" else self._rng.sample(KINDS, 2)

    def submit(self, workload):
        kinds = self._kinds(workload)
        script = (
            f"echo {len(self.jobs)} $SLURM_JOB_PARTITION $(date +%s.%N) >>{self._log}\n"
            "case $SLURM_JOB_PARTITION in "
            + " ".join(f"*{k}) exec sleep {s:.3f} ;;" for k, s in workload.seconds.items())
            + " esac"
        )
        self.jobs.append((time.time(), workload, kinds))
        said = self._cluster.run(
            *("sbatch", f"--job-name={workload.name}", f"-c{CPUS}", f"--mem={workload.mib}"),
            *("--output=/dev/null", f"--wrap={script}", *[EITHER] * (self.name == "ours")),
            f"--partition={','.join(f'{self.name}_{kind}' for kind in kinds)}",
        ).stderr
        assert ("expected slowdown" in said) == (self.name == "ours"), said

    def outcome(self):
        """A job only sleeps, so its end is known once it has started."""
        starts = self.starts()
        turnarounds = [
            start + self.jobs[index][1].seconds[kind] - self.jobs[index][0]
            for index, (kind, start) in starts.items()
        ]
        return statistics.mean(turnarounds), sum(kind == "sgx" for kind, _ in starts.values())


def replay(runs, scenario, seed, folder):
    mix = workloads(runs, scenario)
    queue = arrivals(mix, scenario, random.Random(seed))
    gres = {"sev": "tee_asid:509", "sgx": f"tee_epc:{scenario.epc_mib * scenario.slots['sgx']}"}
    partitions = {
        f"{policy}_{kind}": (CPUS * scenario.slots[kind], gres[kind])
        for policy in POLICIES
        for kind in KINDS
    }
    tee_conf = (
        "[partition ours_sev]\nprotection = sev-snp\n"
        f"[partition ours_sgx]\nprotection = sgx\nepc = {scenario.epc_mib}"
    )
    learner = HeldOut(runs, mix, scenario.speed)
    with Cluster(folder, partitions, tee_conf) as cluster, ThreadPoolExecutor(5) as pool:
        os.environ["SLURM_CONF"] = str(cluster.conf)
        policies = [Policy(name, cluster, scenario.slots, seed) for name in POLICIES]
        publisher = Publisher(cluster.service, learner)
        publisher.publish(cluster.site, slurm.read(), {})
        began = time.monotonic()

        def feed(policy):
            for instant, workload in queue:
                time.sleep(max(0, began + instant - time.monotonic()))
                policy.submit(workload)

        feeds = [pool.submit(feed, policy) for policy in policies]
        while any(len(policy.starts()) < len(queue) for policy in policies):
            time.sleep(1)
            publisher.publish(cluster.site, slurm.read(), {})
            for each in feeds:
                if each.done():
                    each.result()
        cluster.run("scancel", "--user=root")
        return len(queue), {policy.name: policy.outcome() for policy in policies}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--seed", type=int, default=1, help="of the queue's order and arrivals")
    parser.add_argument(
        "--data",
        type=Path,
        default=DATA / "tee-hpc",
        help="the folder of the published run times (default: %(default)s)",
    )
    args = parser.parse_args()
    if not args.data.is_dir():
        sys.exit(f"{args.data} is missing; docs/prediction.md says what it holds")
    isolate()
    runs = published.read(args.data)
    for name in args.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        with tempfile.TemporaryDirectory() as folder:
            count, outcomes = replay(runs, scenario, args.seed, folder)
        print(
            f"{scenario.about}: {count} jobs at 1/{scenario.speed}, load {os.getloadavg()[0]:.1f}"
        )
        for policy, (mean, on_sgx) in outcomes.items():
            ratio = mean / outcomes["ours"][0]
            print(f"  {POLICIES[policy]:14}{mean:8.2f} s {ratio:7.2f}x ours {on_sgx:4} on SGX")


if __name__ == "__main__":
    main()
