"""Observations from a simulated site. The benchmarks use them too."""

import random

from service.samples import ALICE, SEV, SGX, measured, observation
from slurm_tee.model.features import Platform
from slurm_tee.model.learner import Learner
from slurm_tee.model.predictor import Model

SNP, ENCLAVE = Platform("sev-snp", numa_nodes=2), Platform("sgx", 128)
BASES = {None: {}, SNP: SEV, ENCLAVE: SGX}


def run(on, seconds, uid=ALICE, name="align", *, job=None, usage=None, **changes):
    """On one of BASES. It has no counters unless they are given."""
    blank = {SNP: {"guest": {"exits": None, "exit_reasons": None}}, ENCLAVE: {"enclave": None}}
    quiet = {"run_seconds": measured(float(seconds)), "read_bytes": None, "written_bytes": None}
    job = {"uid": uid, "name": name, "workload": name} | (job or {})
    return observation(
        1, BASES[on], job=job, usage=quiet | (usage or {}), **blank.get(on, {}) | changes
    )


def learnt(*observations):
    learner = Learner(Model.prior())
    for each in observations:
        learner.observe(each)
    return learner


def next_prediction(learner, platform, uid=ALICE):
    [workload] = [workload for workload in learner.workloads() if workload.uid == uid]
    return learner.predict_workload(workload, platform)


def after_three_runs(platform, factor, seed):
    """The prediction, the truth and a fourth run, where the prior is off by that factor."""
    rng = random.Random(seed)
    truth = factor * next_prediction(learnt(run(None, 100)), platform).slowdown
    native, *protected, fourth = (rng.gauss(1, 0.05) for _ in range(5))
    runs = [run(None, 100 * native), *(run(platform, 100 * truth * noise) for noise in protected)]
    return next_prediction(learnt(*runs), platform), truth, truth * fourth


def pairs(platform, slowdown, users, rng, noise=0.05):
    for uid in users:
        yield run(None, 100, uid)
        yield run(platform, 100 * slowdown * rng.lognormvariate(0, noise), uid)
