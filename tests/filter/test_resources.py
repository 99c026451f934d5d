"""The memory and GRES that a job gets, at submission and after `scontrol update`."""

import pytest


@pytest.mark.parametrize(
    ("asked", "default", "per_node", "per_cpu"),
    [
        ({"min_mem_per_node": 1001}, {}, 1001 + 384 + 41, None),
        ({"min_mem_per_cpu": 1000, "min_cpus": 4}, {}, None, (4000 + 384 + 160) / 4),
        ({"min_mem_per_cpu": 1000, "cpus_per_task": 4}, {}, None, (4000 + 384 + 160) / 4),
        ({"min_mem_per_node": 0}, {}, 0, None),
        ({}, {"def_mem_per_node": 2000}, 2464, None),
        ({}, {"def_mem_per_node": None, "def_mem_per_cpu": 100}, None, 488),
        ({}, {}, None, 904),
    ],
)
def test_a_guests_own_memory_is_added(ctld, asked, default, per_node, per_cpu):
    ctld.apply(memory={"def_mem_per_cpu": 500})
    ctld.partitions["sev"] |= default
    first = ctld.submit(partition="sev", **asked)
    again = ctld.submit(**first.job)
    for answer in (first, again):
        assert (answer["min_mem_per_node"], answer["min_mem_per_cpu"]) == (per_node, per_cpu)
    assert again.job == first.job


@pytest.mark.parametrize("whole", [{"min_cpus": 64}, {"shared": 0}])
def test_a_whole_node_is_not_asked_for_more_than_it_has(ctld, whole):
    ctld.apply(memory={"def_mem_per_cpu": 1000})
    assert ctld.submit(partition="sev", **whole)["min_mem_per_cpu"] is None
    assert ctld.submit(partition="sev", min_mem_per_cpu=100, **whole)["min_mem_per_cpu"] == 110


def test_a_default_at_the_partitions_limit_is_left_alone(ctld):
    ctld.partitions["sev"] |= {"def_mem_per_node": 9000, "max_mem_per_node": 9000}
    assert ctld.submit(partition="sev")["min_mem_per_node"] is None


def test_a_limit_per_cpu_costs_a_few_cpus_and_not_twice_as_many(ctld):
    ctld.apply(memory={"def_mem_per_cpu": 1000, "max_mem_per_cpu": 1000})
    answer = ctld.submit(partition="sev", min_cpus=32)
    assert (answer["min_mem_per_node"], answer["pn_min_cpus"]) == (33664, 34)


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        ("gres:scratch:10G", "gres/scratch:10G,gres/tee_asid:1"),
        ("gres/tee_asid:0,gres/fpga:x:1", "gres/fpga:x:1,gres/tee_asid:1"),
        ("gres:none", "gres/tee_asid:1"),
    ],
)
def test_the_key_slot_joins_the_users_own_gres(ctld, own, merged):
    assert ctld.submit(tee="sev", tres_per_node=own)["tres_per_node"] == merged


@pytest.mark.parametrize(("mib", "epc"), [(100, 100), (1024, 1024), (1025, 1024), (0, 1024)])
def test_an_sgx_job_reserves_its_size_or_the_whole_epc(ctld, mib, epc):
    answer = ctld.submit(tee="sgx", min_mem_per_node=mib)
    assert (answer["tres_per_node"], answer["min_mem_per_node"]) == (f"gres/tee_epc:{epc}", mib)
    assert ("will page" in answer.said) == (mib != epc)


@pytest.mark.parametrize(
    ("job", "change"),
    [
        ({"tee": "sev"}, {"partition": "plain"}),
        ({"tee": "sev"}, {"partition": "sev,plain"}),
        ({"tee": "sev"}, {"partition": ""}),
        ({"partition": "sev"}, {"partition": "sgx"}),
        ({"sensitivity": "high"}, {"partition": "sev"}),
        ({"sensitivity": "low"}, {"partition": "plain"}),
        ({"account": "hospital"}, {"partition": "sev", "account": "physics"}),
        ({"script": "#SBATCH --tee=sev-snp", "partition": "snp"}, {"partition": "sev"}),
        ({}, {"partition": "sev"}),
        ({}, {"account": "hospital"}),
        ({}, {"account": "", "default_account": "hospital"}),
        ({}, {"qos": "careful"}),
        ({"tee": "sev"}, {"tres_per_node": "gres:tee_asid:0"}),
        ({"tee": "sev"}, {"tres_per_job": "gres:gpu:1"}),
        ({"tee": "sev"}, {"min_nodes": 2}),
    ],
)
def test_an_update_cannot_undo_the_filters_work(ctld, job, change):
    assert ctld.update(ctld.submit(**job), **change).refused


@pytest.mark.parametrize(
    ("change", "field", "value"),
    [
        ({"partition": "snp"}, "min_mem_per_node", 1424),
        ({"name": "other"}, "min_mem_per_node", 1424),
        ({"min_mem_per_node": 1424}, "min_mem_per_node", 1424),
        ({"min_mem_per_node": 2000}, "min_mem_per_node", 2464),
        ({"tres_per_node": ""}, "tres_per_node", "gres/tee_asid:1"),
        ({"tres_per_node": "gres:fpga:1"}, "tres_per_node", "gres/fpga:1,gres/tee_asid:1"),
        ({"min_nodes": 1, "max_nodes": 4}, "max_nodes", 1),
    ],
)
def test_an_update_keeps_the_guests_needs(ctld, change, field, value):
    job = ctld.submit(partition="sev", min_mem_per_node=1000)
    assert ctld.update(job, **change)[field] == value


def test_fewer_cpus_each_carry_more_of_the_guest(ctld):
    job = ctld.submit(partition="sev", min_mem_per_cpu=1000, min_cpus=4)
    assert ctld.update(job, min_cpus=1)["min_mem_per_cpu"] == 1424


def test_the_epc_follows_a_change_of_memory(ctld):
    job = ctld.submit(tee="sgx", min_mem_per_node=100)
    assert ctld.update(job, min_mem_per_node=700)["tres_per_node"] == "gres/tee_epc:700"


@pytest.mark.parametrize(
    ("job", "nodes", "cpus_on_each"),
    [
        ({"min_nodes": 2, "max_nodes": 2, "num_tasks": 9, "min_cpus": 9}, (2, 2), 4),
        ({"min_nodes": 2, "max_nodes": 8, "num_tasks": 8, "min_cpus": 8}, (2, 8), 1),
        ({"min_nodes": 3, "max_nodes": 3, "ntasks_per_node": 2, "cpus_per_task": 4}, (3, 3), 8),
        ({"num_tasks": 50, "cpus_per_task": 3, "min_cpus": 150}, (3, 3), 48),
    ],
)
def test_each_of_several_nodes_gets_a_guests_memory(ctld, job, nodes, cpus_on_each):
    answer = ctld.submit(partition="sev", min_mem_per_cpu=1000, **job)
    assert (answer["min_nodes"], answer["max_nodes"]) == nodes
    assert answer["pn_min_cpus"] == cpus_on_each
    assert 0 <= answer["min_mem_per_cpu"] * cpus_on_each - (1040 * cpus_on_each + 384) < 48
    assert ctld.update(answer, max_nodes=1).refused
