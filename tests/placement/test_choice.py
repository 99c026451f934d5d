"""How the filter chooses with the service's tables."""

import math
import os
import re

import pytest

from filter.controller import NO_VAL, SITE
from placement.rig import PRIOR, UID, node, queued, running
from slurm_tee.cluster import accounting
from slurm_tee.model.features import Job, Platform


def test_the_prior_keeps_a_job_that_would_page_out_of_sgx(rig):
    rig.publish(running("snp", 3600))
    assert rig.either(min_mem_per_node=512, time_limit=60)["partition"] == "sgx"
    assert rig.either(min_mem_per_node=8192, time_limit=60)["partition"] == "snp"


@pytest.mark.parametrize("mib", [20, 1024, 1025, 3000, 60000])
def test_the_slowdown_told_is_the_models(rig, mib):
    rig.publish()
    said = rig.submit(tee="sgx", min_mem_per_node=mib).said
    told = float(re.search(r"expected slowdown ([\d.]+)x", said)[1])
    least, most = (PRIOR.predict(Platform("sgx", 1024), Job(size, 1)) for size in (mib, mib * 1.2))
    assert least.slowdown - 0.01 <= told <= most.slowdown + 0.01


def test_history_counts_for_that_user_name_and_size_alone(rig):
    for protection, seconds in [("none", 1000), ("sev-snp", 4000), ("sgx", 1100)] * 2:
        rig.ran("align", protection, seconds, cpus=2)
    rig.publish()
    job = {"name": "align", "time_limit": 600}
    assert "history" in rig.either(**job).said
    assert rig.either(**job)["partition"] == "sgx"
    assert rig.either(**job | {"name": "x", "tee_workload": "align"})["partition"] == "sgx"
    for other in [{"user_id": UID + 1}, {"name": "Align"}, {"min_mem_per_node": 200}]:
        assert "prior" in rig.either(**job | other).said


@pytest.mark.parametrize("name", ['a"]=os.exit()--', "b\n1 1000 1 512", "%s%n", "é" * 400, "nd\n"])
def test_a_workloads_name_is_never_in_the_table(rig, name):
    for index in range(50):
        rig.ran(f"other{index}", "none", 10)
    rig.ran(name, "none", 1000)
    rig.ran(name, "sgx", 9000)
    rig.publish()
    assert name.encode() not in (rig.service / "workloads").read_bytes()
    assert "history" in rig.submit(tee="sgx", name=name, min_mem_per_node=512).said


def test_only_the_folders_owner_can_read_what_names_users(rig):
    owner = os.geteuid() or 42001
    os.chown(rig.service, owner, -1)
    rig.ran("align", "none", 1000)
    rig.publish()
    rig.publisher.publish_limits({})
    for table in map(os.stat, [rig.service / "workloads", rig.service / "limits"]):
        assert (table.st_mode & 0o777, table.st_uid) == (0o600, owner)
    assert sorted(os.listdir(rig.service)) == ["limits", "placement", "workloads"]


def test_every_workload_is_found_again(rig):
    for index in range(200):
        rig.ran(f"sample{index}", "none", 1000 + index)
    rig.publish()
    for index in range(200):
        comment = rig.submit(tee="none", name=f"sample{index}", min_mem_per_node=512)[
            "admin_comment"
        ]
        assert f"run={1000 + index}.0" in comment


def test_a_burst_spills_over_before_the_next_table(rig):
    rig.publish()
    held = [rig.either(time_limit=600, min_cpus=4, priority=0)["partition"] for _ in range(4)]
    burst = [rig.either(time_limit=600, min_cpus=4)["partition"] for _ in range(4)]
    assert (held, burst) == (["snp"] * 4, ["snp", "snp", "sgx", "sgx"])


def test_an_array_goes_where_its_last_task_ends_first(rig):
    rig.publish(running("snp", 3600, cpus=64), nodes=[node("snp", 64, 10**6)])
    job = {"time_limit": 60, "priority": 0}
    for tasks in [None, "1-2", "7,9", "0-999%2", "1-1000:500"]:
        assert rig.either(array_inx=tasks, **job)["partition"] == "sgx"
    for tasks in ["0-999", "1-3,5,10-30:10", "0-999%8"]:
        assert rig.either(array_inx=tasks, **job)["partition"] == "snp"


def test_an_array_counts_against_the_jobs_that_follow_it(rig):
    rig.publish()
    assert rig.submit(tee="sev-snp", array_inx="1-100", time_limit=60)["partition"] == "snp"
    assert rig.either(time_limit=60)["partition"] == "sgx"


def test_a_limit_below_the_past_runs_means_a_shorter_run(rig):
    rig.ran("align", "none", 36000)
    rig.partitions["snp"]["max_time"] = 120
    rig.publish()
    job = {"tee": "sev-snp", "name": "align", "min_mem_per_node": 512}
    assert "warning" not in rig.submit(time_limit=10, **job).said
    assert "run=616." in rig.submit(time_limit=10, **job)["admin_comment"]


def test_a_partition_with_no_node_in_service_is_the_last_resort(rig):
    rig.publish(nodes=[node("snp", up=False)])
    assert rig.either(min_mem_per_node=8192)["partition"] == "sgx"
    assert rig.submit(tee="sev-snp")["partition"] == "snp"


def test_a_job_goes_only_where_one_node_can_hold_it(rig):
    rig.publish(nodes=[node("sev", 4, 9000), node("sev", 16, 1000, name="b"), node("snp", 8, 4096)])
    assert rig.submit(tee="sev", min_cpus=8, min_mem_per_node=2000)["partition"] == "snp"
    assert rig.submit(tee="sev", min_mem_per_node=4000)["partition"] == "sev"
    assert "with the guest's own needs" in rig.submit(tee="sev", min_mem_per_node=9000).said


def test_slurm_picks_among_close_partitions_on_the_same_terms(rig):
    rig.publish(running("sev", 3600), queued("sev", 3600))
    assert rig.submit(tee="sev", time_limit=60)["partition"] == "snp,sev"
    rig.partitions["sev"]["max_time"] = 61
    assert rig.submit(tee="sev", time_limit=60)["partition"] == "snp"
    for protection, seconds in [("none", 1000), ("sev", 1000), ("sev-snp", 3000)]:
        rig.ran("align", protection, seconds)
    rig.publish()
    assert rig.submit(tee="sev", name="align", min_mem_per_node=512)["partition"] == "sev"


def test_the_time_limit_is_stretched_once(rig):
    rig.publish()
    expected = PRIOR.predict(Platform("sev"), Job(1024, 1))
    first = rig.submit(partition="sev", min_mem_per_node=1024, time_limit=100, time_min=10)
    minutes = math.ceil(100 * expected.high + expected.startup_high / 60)
    assert first["time_limit"] == minutes > 100
    assert 10 < first["time_min"] < minutes
    assert f"time limit {minutes} min for 100 native" in first.said
    assert rig.submit(**first.job).job == first.job
    assert rig.update(first, partition="snp")["time_limit"] == minutes
    assert rig.update(first, time_limit=50)["time_limit"] == 50
    assert rig.submit(partition="sev")["time_limit"] == NO_VAL


def test_a_numa_policy_has_its_own_prediction_and_its_own_history(rig):
    rig.ran("align", "none", 1000)
    rig.ran("align", "sev-snp", 1000)
    rig.publish()
    job = {"tee": "sev-snp", "name": "align", "min_mem_per_node": 512, "time_limit": 100}
    usual, local = rig.submit(**job), rig.submit(tee_numa="local", **job)
    assert "history" in usual.said and "prior" in local.said
    assert (
        local["time_limit"] > 100 * PRIOR.predict(Platform("sev", numa="local"), Job(512, 1)).high
    )
    rig.ran("align", "sev-snp", 3000, guest={"numa_policy": "local"})
    rig.publish()
    assert re.search(r"slowdown (2.9|3.0).*history", rig.submit(tee_numa="local", **job).said)
    assert rig.submit(tee_numa="interleave", **job).said == usual.said
    assert "expected slowdown" in rig.submit(tee="sgx", tee_numa="local").said


def test_a_stretch_past_the_partitions_limit_is_cut_and_announced(rig):
    rig.partitions["sgx"]["max_time"] = 120
    rig.publish()
    answer = rig.submit(tee="sgx", min_mem_per_node=8192, time_limit=100)
    assert answer["time_limit"] == 120
    assert "but sgx allows 120; it is expected to run out of time" in answer.said
    assert "its time limit is 120 minutes" in rig.submit(tee="sgx", time_limit=121).said


QOS = """normal||
short|DenyOnLimit|02:00:00
long||2-00:00:00
urgent|DenyOnLimit,OverPartQOS|05:00:00"""
ASSOCIATIONS = """physics|root||02:30:00
physics|||1-00:00:00
physics|no-such-user||00:01:00
biology|||04:00:00
biology|root|plain|03:00:00
biology|root||04:00:00
geology|root|sgx|06:00:00"""


@pytest.mark.parametrize(
    ("job", "partition_qos", "minutes"),
    [
        ({"account": "Physics"}, None, 1440),
        ({"account": "physics", "user_id": 0}, None, 150),
        ({"account": "biology", "user_id": 0}, None, 240),
        ({"account": "geology", "user_id": 0}, None, 360),
        ({"account": "physics", "qos": "Long"}, None, 2880),
        ({"qos": "short,urgent"}, None, 300),
        ({"qos": "long"}, "short", 120),
        ({"qos": "short"}, "long", 2880),
        ({"qos": "urgent"}, "short", 300),
    ],
)
def test_a_stretch_keeps_to_the_maxwall_that_binds_the_job(rig, job, partition_qos, minutes):
    rig.publisher.publish_limits(accounting.parse(QOS, ASSOCIATIONS))
    if partition_qos:
        rig.partitions["sgx"]["qos"] = partition_qos
    rig.publish()
    answer = rig.submit(tee="sgx", min_mem_per_node=8192, time_limit=120, **job)
    assert answer["time_limit"] == minutes
    assert f"but the MaxWall of its QOS or account allows {minutes}" in answer.said


@pytest.mark.parametrize(("minutes", "enforced"), [(121, True), (120, False)])
def test_a_maxwall_that_is_passed_natively_or_not_enforced_cuts_nothing(rig, minutes, enforced):
    rig.publisher.publish_limits(accounting.parse(QOS, ASSOCIATIONS, enforced=enforced))
    rig.publish()
    assert rig.submit(tee="sev", qos="short", time_limit=minutes, time_min=9)["time_limit"] > 121


def test_an_account_with_associations_by_partition_gets_one_partition(rig):
    rig.publisher.publish_limits(accounting.parse(QOS, ASSOCIATIONS))
    rig.publish()
    assert "," in rig.submit(tee="sev", account="physics")["partition"]
    assert "," not in rig.submit(tee="sev", account="biology")["partition"]


def test_a_site_can_turn_stretching_off_and_cap_the_slowdown(rig):
    rig.apply(SITE + "[placement]\nstretch_time = no\nmax_slowdown = 3").publish()
    assert rig.submit(tee="sgx", min_mem_per_node=100, time_limit=100)["time_limit"] == 100
    answer = rig.submit(tee="sgx", min_mem_per_node=8192)
    assert answer.refused
    assert "above this site's limit of 3x" in answer.said


def test_a_stale_table_gives_slowdowns_but_no_waits(rig):
    rig.publish(running("snp", 10**6))
    assert rig.either(time_limit=600)["partition"] == "sgx"
    file = rig.service / "placement"
    # The 0 lengthens the first line: the filter reads a table again only when that changes.
    file.write_text(re.sub(r"\nexpires at \d+", "0\nexpires at 1", file.read_text()))
    answer = rig.either(time_limit=600)
    assert (answer["partition"], answer["time_limit"] > 600) == ("snp", True)


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b"slurm-tee placement 1 1\nfree x 1\nend\n"])
def test_a_damaged_table_is_done_without(rig, damage):
    for name in ("placement", "workloads"):
        (rig.service / name).write_bytes(damage)
    answer = rig.either(fault=True, time_limit=60)
    assert (answer["partition"], answer["time_limit"]) == ("snp", 60)
    assert "no prediction, so the time limit is not stretched" in answer.said
    assert not rig.either().logged


def test_an_explanation_has_a_line_for_each_partition_and_takes_no_room(rig):
    rig.publish(running("sgx", 7200))
    asking = {"script": "#!/bin/sh", "environment": {"SLURM_TEE_EXPLAIN": "1"}}
    for _ in range(2):
        answer = rig.either(min_cpus=8, time_limit=60, **asking)
    assert answer.refused
    assert "sev (sev): not eligible: its protection, sev, does not satisfy" in answer.said
    assert "snp (sev-snp): chosen: wait 0 s" in answer.said
    assert re.search(r"sgx \(sgx\): eligible: wait (2.0 h|1\d\d min)", answer.said)
    assert not (rig.service / "refusals").exists()
