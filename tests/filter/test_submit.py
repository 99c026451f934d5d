"""Which partitions may take a job, and what is refused, with no table published."""

import json

import pytest

from filter.controller import NO_VAL, SITE
from slurm_tee.config.protections import GRES, PROTECTIONS


@pytest.mark.parametrize(
    ("job", "partition"),
    [
        ({"tee": "sev"}, "sev,snp"),
        ({"tee": "SEV-ES"}, "snp"),
        ({"tee": "sgx"}, "sgx"),
        ({"tee": "auto"}, "sev,snp"),
        ({"tee": "none", "sensitivity": "low"}, "sme"),
        ({"sensitivity": "low"}, "sme"),
        ({"sensitivity": "high"}, "snp"),
        ({"sensitivity": "phi"}, "snp"),
        ({"sensitivity": "high", "partition": "sgx"}, "sgx"),
        ({"sensitivity": "high", "partition": "plain,sgx,sev,snp"}, "snp"),
        ({"tee_image": "a.sif"}, "sgx"),
        ({"tee_image": "a.sif", "partition": "plain,sev"}, "sev"),
        ({"partition": "sev,plain"}, "plain"),
        ({"account": "Hospital"}, "snp"),
        ({"default_account": "hospital", "sensitivity": "low"}, "snp"),
        ({"default_qos": "careful"}, "sev,snp"),
        ({"qos": "normal,careful"}, "sev,snp"),
    ],
)
def test_a_job_goes_where_its_needs_are_met(ctld, job, partition):
    assert ctld.submit(**job)["partition"] == partition


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"tee": "tdx"}, "choose from auto, none, sev, sev-es, sev-snp, sgx"),
        ({"sensitivity": "%s\x1b[2J"}, "'%s?[2J' is unknown; choose from none, low, medium"),
        ({"sensitivity": "restricted"}, "--sensitivity=none|low|medium|high|phi"),
        ({"tee": "sev", "partition": "plain"}, "choose with -p from sev, snp"),
        ({"tee": "none", "partition": "sev"}, "choose with -p from plain, sme"),
        ({"tee": "none", "sensitivity": "high"}, "no partition open to you satisfies"),
        ({"partition": "plain", "account": "hospital"}, "the minimum of account hospital"),
        ({"partition": "plain", "qos": "careful"}, "the minimum of QOS careful"),
        ({"partition": "plain", "tee_image": "a.sif"}, "does not satisfy --tee-image"),
        ({"partition": "sgx", "min_nodes": 2}, "only one node"),
        ({"partition": "sgx", "req_nodes": "amd[1-2]"}, "only one node"),
        ({"partition": "sgx", "num_tasks": 4, "ntasks_per_node": 2}, "only one node"),
        ({"partition": "sgx", "het_job_offset": 0}, "heterogeneous"),
        ({"partition": "sev", "tres_per_node": "gres:gpu:a100:1"}, "GPUs"),
        ({"partition": "sev", "tres_per_job": "gres/gpu=2"}, "GPUs"),
        ({"partition": "sev", "tres_per_task": "cpu=2,gres/shard:1"}, "GPUs"),
        ({"partition": "sev", "container": "/oci"}, "use --tee-image"),
        ({"partition": "sev", "min_cpus": 512}, "can't give one node with 512 CPUs"),
    ],
)
def test_a_refusal_names_its_cause(ctld, job, words):
    answer = ctld.submit(**job)
    assert answer.refused
    assert words in answer.said


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_the_filter_knows_every_kind_that_a_site_can_name(bare, protection):
    gres = GRES.get(PROTECTIONS[protection].kind)
    epc = "epc = 1M" if gres == "tee_epc" else ""
    bare.apply(f"[partition new]\nprotection = {protection}\n{epc}")
    assert bare.submit(partition="new")["tres_per_node"] == (gres and f"gres/{gres}:1")


def test_a_plain_job_is_left_as_it_came(ctld):
    job = {"min_nodes": 4, "tres_per_node": "gres:gpu:2", "partition": "plain,nowhere"}
    answer = ctld.submit(**job)
    assert answer.job.items() >= job.items()
    assert (answer["admin_comment"], answer["max_nodes"], answer.said) == (None, NO_VAL, "")


def test_the_default_partition_is_no_choice_when_snakemake_names_it(ctld):
    assert ctld.submit(tee="sgx", partition="plain", comment="rule_align")["partition"] == "sgx"
    assert ctld.submit(tee="sgx", partition="sme", comment="rule_align").refused
    assert ctld.submit(partition="plain", comment="rule_align")["partition"] == "plain"


def test_several_nodes_can_still_have_sme(ctld):
    answer = ctld.submit(sensitivity="low", min_nodes=4)
    assert (answer["partition"], answer["min_nodes"]) == ("sme", 4)


def test_the_partition_decides_without_any_option(ctld):
    ctld.partitions["plain"]["flag_default"], ctld.partitions["sev"]["flag_default"] = 0, 1
    ctld.reservations = {"course": {"partition": "snp"}}
    for job in [{}, {"partition": "snp"}, {"reservation": "course"}]:
        answer = ctld.submit(min_mem_per_node=1000, max_nodes=8, **job)
        assert answer["partition"] == ("snp" if job else "sev")
        assert answer["tres_per_node"] == "gres/tee_asid:1"
        assert (answer["min_mem_per_node"], answer["max_nodes"]) == (1424, 1)


def test_a_closed_partitions_alternate_is_judged_in_its_place(ctld):
    ctld.partitions["snp"] |= {"state_up": 2, "alternate": "plain"}
    assert ctld.submit(account="hospital", partition="snp").refused
    assert ctld.submit(sensitivity="high").refused
    ctld.partitions["plain"] |= {"state_up": 0, "alternate": "sev"}
    assert ctld.submit()["tres_per_node"] == "gres/tee_asid:1"


@pytest.mark.parametrize(
    "obstacle",
    [
        {"deny_accounts": "other,Physics"},
        {"allow_accounts": "other"},
        {"allow_qos": "long"},
        {"deny_qos": "normal"},
        {"state_up": 1},
        {"max_time": 59},
        {"max_mem_per_node": 1200},
        {"max_cpus_per_node": 2},
        None,
    ],
)
def test_a_partition_that_would_not_run_the_job_is_passed_over(ctld, obstacle):
    if obstacle:
        ctld.partitions["sev"] |= obstacle
    else:
        del ctld.partitions["sev"]
    job = {"time_limit": 60, "min_cpus": 4, "min_mem_per_node": 1000}
    assert ctld.submit(tee="sev", account="physics", qos="normal", **job)["partition"] == "snp"


@pytest.mark.parametrize(
    "header",
    [
        "#SBATCH --tee=sev",
        "#SBATCH -n1 --tee 'SEV' # secret",
        '\n  # a note\n\n#SBATCH\t--sens="medium"\r',
        "#SBATCH --tee=none\n#SBATCH --tee=sev",
        "#SCRON --sensitivity medium",
    ],
)
def test_a_dropped_directive_needs_a_partition_that_satisfies_it(ctld, header):
    script = f"#!/bin/sh\n{header}\ntrue\n"
    assert "did not arrive" in ctld.submit(script=script).said
    assert ctld.submit(script=script, partition="plain,sev").refused
    assert ctld.submit(script=script, partition="sev")["tres_per_node"] == "gres/tee_asid:1"


@pytest.mark.parametrize(
    "header",
    [
        "##SBATCH --tee=sev",
        " #SBATCH --tee=sev",
        "#SBATCH -n1 # --tee=sev",
        "#SBATCH --comment='no --tee=sev'",
        "#SBATCH --tee-workload=sev --test-only",
        "true\n#SBATCH --tee=sev",
    ],
)
def test_what_sbatch_would_not_read_is_no_directive(ctld, header):
    assert ctld.submit(script=f"#!/bin/sh\n{header}\n")["partition"] is None


def test_the_command_line_beats_a_directive(ctld):
    assert ctld.submit(script="#!/bin/sh\n#SBATCH --tee=sev", tee="sgx")["partition"] == "sgx"


@pytest.mark.parametrize(
    ("option", "variable", "value"),
    [("sensitivity", "SLURM_TEE_SENSITIVITY", "high"), ("tee", "SLURM_TEE", "sev")],
)
def test_a_dropped_directive_beats_its_variable_here_and_on_the_node(ctld, option, variable, value):
    header = f"#!/bin/sh\n#SBATCH --{option}="
    job = {"script": header + value, "environment": {variable: "none"}}
    assert f"--{option}={value} did not arrive" in ctld.submit(**job).said
    assert ctld.submit(**job, partition="sgx").refused
    assert ctld.submit(**job, partition="snp")["environment"] == {variable: value}
    assert ctld.submit(**job, **{option: "none"})["environment"] == {variable: "none"}

    job = {"script": header + "none", "environment": {variable: value}}
    assert ctld.submit(**job)["environment"] == {variable: "none"}
    assert ctld.submit(script=job["script"])["environment"] == {}


def test_a_dropped_variable_or_image_is_refused(ctld):
    assert ctld.submit(script="#!/bin/sh", environment={"SLURM_TEE": "sev"}).refused
    assert ctld.submit(script="#!/bin/sh\n#SBATCH --tee-image=a", partition="sgx").refused


def test_a_dropped_level_is_refused_wherever_sgx_could_follow(ctld):
    script = "#!/bin/sh\n#SBATCH --sensitivity=high\n"
    ctld.apply(SITE + "[account ward]\nminimum = low")
    for job in [
        {"script": script, "partition": "sgx"},
        {"script": script, "partition": "snp,sgx"},
        {"script": script, "tee": "sgx"},
        {"script": script, "tee": "auto", "tee_image": "a.sif"},
        {"script": script + "#SBATCH --tee=SGX", "account": "ward"},
        {
            "script": "#!/bin/sh",
            "partition": "sgx",
            "environment": {"SLURM_TEE_SENSITIVITY": "low"},
        },
    ]:
        answer = ctld.submit(**job)
        assert answer.refused, job
        assert "debug enclaves; give the option to sbatch" in answer.said

    for partition in "plain", "sgx":
        assert ctld.submit(script=script, partition=partition).said.endswith("with -p from snp")
    assert ctld.submit(script=script, partition="snp")["partition"] == "snp"
    assert ctld.submit(script=script, partition="sgx", sensitivity="high")["partition"] == "sgx"
    assert not ctld.submit(script=script.replace("high", "None"), partition="sgx").refused


def test_the_sites_admin_comment_is_kept(ctld):
    text = ctld.submit(partition="sgx", admin_comment="billed 100%")["admin_comment"]
    assert text == "billed 100% slurm-tee(partition=sgx)"
    for kept in [{}, {"billed": {"to": "x"}}]:
        text = ctld.submit(partition="sgx", admin_comment=json.dumps(kept))["admin_comment"]
        assert json.loads(text) == kept | {"tee": "slurm-tee(partition=sgx)"}


def test_emulation_is_never_called_protection(ctld):
    assert "NOT PROTECTED" not in ctld.submit(tee="sev").said
    ctld.apply(SITE + "[cluster]\nemulation = on")
    assert "NOT PROTECTED" in ctld.submit(tee="sev").said


def test_refusals_are_counted_by_reason(ctld):
    for job in [{"tee": "tdx"}, {"tee": "sgx", "min_nodes": 2}, {"sensitivity": "x"}, {}]:
        ctld.submit(**job)
    lines = (ctld.service / "refusals").read_text().splitlines()
    assert sorted(lines) == ["unknown_value 2", "unsupported 1"]
