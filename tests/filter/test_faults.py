"""A fault in the filter refuses the jobs that need protection, and no others."""

import pytest

from filter.controller import PARTITION

SCRIPT = "#!/bin/sh\n#SBATCH --tee=sev"
ASKING = [
    {"tee": "sev"},
    {"sensitivity": "low"},
    {"script": SCRIPT},
    {"script": SCRIPT, "environment": {"SLURM_TEE": "none"}},
]


@pytest.mark.parametrize("policy", [None, "", "-- x\nreturn {", "-- x\nreturn {format = 2}"])
def test_without_a_policy_only_jobs_that_ask_are_refused(bare, policy):
    bare.partitions = {"plain": PARTITION | {"flag_default": 1}}
    if policy is not None:
        (bare.folder / "applied").mkdir()
        (bare.folder / "applied/policy.lua").write_text(policy)
    for job in ASKING:
        answer = bare.submit(fault=True, **job)
        assert answer.refused
        assert "stee config apply" in answer.logged
    plain = bare.submit(fault=True, tee="none")
    assert not bare.update(plain, fault=True, partition="other").refused
    protected = bare.submit(fault=True, admin_comment="slurm-tee(partition=sev)")
    assert bare.update(protected, fault=True, partition="plain").refused
    assert not bare.update(protected, fault=True, priority=0).refused


def test_a_damaged_policy_leaves_the_last_one_in_force(ctld):
    ctld.submit()
    (ctld.folder / "applied/policy.lua").write_text("-- x\nreturn {")
    assert ctld.submit(fault=True, account="hospital")["partition"] == "snp"
    (ctld.folder / "applied/policy.lua").unlink()
    assert ctld.submit(account="hospital")["partition"] == "snp"


def test_a_new_policy_is_in_force_for_the_next_job(ctld):
    assert ctld.submit(tee="sev")["partition"] == "sev,snp"
    assert ctld.apply("[partition new]\nprotection=sev").submit(tee="sev")["partition"] == "new"


@pytest.mark.parametrize("job", [*ASKING, {"partition": "sev"}, {"account": "hospital"}])
def test_an_error_refuses_a_protected_job(ctld, job):
    answer = ctld.submit(fault=True, broken="time_limit", **{"partition": "snp"} | job)
    assert answer.refused
    assert "an injected fault" in answer.logged


def test_an_error_lets_a_plain_job_through(ctld):
    answer = ctld.submit(fault=True, broken="time_limit", tee="none")
    assert not answer.refused
    assert "an injected fault" in answer.logged
