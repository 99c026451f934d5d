"""No site, request, update or table puts a job below its level."""

import itertools
import random
import re
from collections import Counter

import pytest

from filter.controller import LUAS
from placement.rig import Rig, node, running

# Written out again from the manual, so that a mistake in the product's tables shows.
LEVELS = {
    "none": {"none", "sme", "sev", "sev-es", "sev-snp", "sgx"},
    "low": {"sme", "sev", "sev-es", "sev-snp", "sgx"},
    "medium": {"sev", "sev-es", "sev-snp", "sgx"},
    "high": {"sev-snp", "sgx"},
    "restricted": set(),
}
TEES = {
    "auto": LEVELS["none"],
    "none": {"none", "sme"},
    "sev": {"sev", "sev-es", "sev-snp"},
    "sev-es": {"sev-es", "sev-snp"},
    "sev-snp": {"sev-snp"},
    "sgx": {"sgx"},
}
PROTECTIONS = sorted(LEVELS["none"])
GRES = {"sev": "tee_asid", "sev-es": "tee_asid", "sev-snp": "tee_asid", "sgx": "tee_epc"}


class World:
    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        pick = self.random.choice
        self.protections = {f"p{n}": pick(PROTECTIONS) for n in range(self.random.randint(2, 6))}
        self.levels = LEVELS | {"phi": set(self.random.sample(PROTECTIONS, 3))}
        self.minimums = {"clinic": pick(list(self.levels)), "careful": pick(list(self.levels))}
        lines = [f"[level phi]\nprotections={','.join(sorted(self.levels['phi']))}"]
        lines += [f"[account clinic]\nminimum={self.minimums['clinic']}"]
        lines += [f"[qos careful]\nminimum={self.minimums['careful']}"]
        lines += [f"[placement]\nmax_slowdown={pick(['none', 'none', 2])}"]
        for name, protection in self.protections.items():
            epc = f"epc={pick([128, 65536])}" if protection == "sgx" else ""
            lines.append(f"[partition {name}]\nprotection={protection}\n{epc}")
        rig.apply("\n".join(lines))
        self.names = list(rig.partitions)
        default = pick(self.names)
        for name, fields in rig.partitions.items():
            fields |= {"flag_default": int(name == default), "state_up": pick([3] * 9 + [0, 1, 2])}
            fields |= {"alternate": self.maybe(self.names), "max_time": pick([90, 9000])}

    def maybe(self, choices, chance=0.4):
        return self.random.choice(choices) if self.random.random() < chance else None

    def partition_list(self):
        return ",".join(self.random.sample(self.names, self.random.randint(1, 2)))

    def publish(self):
        pick = self.random.choice
        self.rig.ran("align", pick(PROTECTIONS), pick([1, 100, 10000]))
        nodes = [node(name, pick([2, 64]), up=self.random.random() < 0.9) for name in self.names]
        self.rig.publish(*(running(pick(self.names), 9999) for _ in range(3)), nodes=nodes)
        for name in ("placement", "workloads"):
            if self.random.random() < 0.5:
                file = self.rig.service / name
                words = re.split(rb"(\s)", file.read_bytes())
                for _ in range(self.random.randint(1, 4)):
                    at = self.random.randrange(min(len(words), 200))
                    words[at] = pick(
                        [b"", b"0", b"-1", b"nan", b"1e99", b"0.5", b"\n", *words[:99]]
                    )
                file.write_bytes(b"".join(words))

    def request(self):
        """The job's fields, and the protections that it may have."""
        asked = {"tee": self.maybe(list(TEES)), "sensitivity": self.maybe(list(self.levels), 0.6)}
        allowed = TEES[asked["tee"] or "auto"] & self.levels[asked["sensitivity"] or "none"]
        script = "".join(f"#SBATCH --{name}={value}\n" for name, value in asked.items() if value)
        job = asked if self.random.random() < 0.8 else {"script": script}
        job |= {
            "partition": self.maybe([self.partition_list()]),
            "tee_image": self.maybe(["a.sif"], 0.2),
            self.random.choice(["account", "default_account"]): self.maybe(["clinic"], 0.2),
            self.random.choice(["qos", "default_qos"]): self.maybe(["careful"], 0.2),
            "min_mem_per_node": self.maybe([0, 512, 50000]),
            "time_limit": self.maybe([1, 80]),
            "min_cpus": self.maybe([2, 4]),
            "name": "align",
        }
        return job, allowed

    def change(self):
        field, values = self.random.choice(
            [
                ("partition", [self.partition_list()]),
                ("partition", self.names),
                ("account", ["clinic", "other"]),
                ("qos", ["careful", "other"]),
                ("tres_per_node", ["", "gres/tee_asid:0", "gres/fpga:1"]),
                ("min_mem_per_node", [100]),
            ]
        )
        return {field: self.random.choice(values)}

    def floor(self, job):
        owners = [job.get(field) or job.get(f"default_{field}") for field in ("account", "qos")]
        return set.intersection(*(self.levels[self.minimums.get(name, "none")] for name in owners))

    def landing(self, job):
        """Where Slurm may run it: it supplies the default, and follows Alternate."""
        partitions = self.rig.partitions
        default = next(name for name in partitions if partitions[name]["flag_default"])
        for name in (job.get("partition") or default).split(","):
            for _ in partitions:
                if name and not partitions[name]["state_up"] % 2:
                    name = partitions[name]["alternate"]
            if name and partitions[name]["state_up"] % 2:
                yield name

    def check(self, job, allowed):
        for name in self.landing(job):
            protection = self.protections.get(name, "none")
            assert protection in allowed & self.floor(job), job
            if protection in GRES:
                assert re.search(rf"{GRES[protection]}:[1-9]", job["tres_per_node"]), job


@pytest.mark.parametrize("lua", LUAS)
def test_no_job_is_placed_below_its_level(lua, tmp_path):
    seen = Counter()
    with Rig(lua, tmp_path) as rig:
        for seed, turn in itertools.product(range(40), range(60)):
            if turn == 0:
                world = World(rig, f"{lua}{seed}")
            if turn % 10 == 5:
                world.publish()
            job, allowed = world.request()
            answer = rig.submit(fault=True, **job)
            assert "the submit filter failed" not in answer.said, answer.logged
            seen["submitted", answer.refused] += 1
            if answer.refused or not (landing := list(world.landing(answer.job))):
                continue
            world.check(answer.job, allowed)
            answer.job["partition"] = ",".join(landing)
            for _ in range(3):
                updated = rig.update(answer, **world.change())
                seen["updated", updated.refused] += 1
                if not updated.refused:
                    world.check(updated.job, allowed)
                    answer = updated
                    answer.job["partition"] = ",".join(world.landing(answer.job)) or landing[0]
    assert min(seen[kind] for kind in itertools.product(["submitted", "updated"], [0, 1])) > 400
