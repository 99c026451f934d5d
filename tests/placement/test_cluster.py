"""The one contract that both readers of the cluster keep, on a real Slurm."""

import importlib.util
import json
import sys
import time
import types

import pytest

from harness import wait_for
from slurm_tee import cluster, paths

PROGRAM = """
import importlib, json, sys
sys.path[:0] = sys.argv[2:]
seen = importlib.import_module("slurm_tee.cluster." + sys.argv[1]).read()
print(json.dumps([[row._asdict() for row in rows] for rows in seen], default=sorted))
"""


@pytest.fixture(params=["commands", "bindings"])
def read(request, lab):
    folders = [lab.paths.lib_dir / "python"]
    if request.param == "bindings":
        if not (spec := importlib.util.find_spec("pyslurm")):
            pytest.skip("pyslurm is not installed; it builds only against its own Slurm release")
        folders.append(f"{spec.submodule_search_locations[0]}/..")
    argv = [sys.executable, "-c", PROGRAM, request.param, *folders]
    return lambda: json.loads(lab.output(argv, env={"SQUEUE_PARTITION": "none"}))


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """Reads a Slurm that is under a prefix of its own, and whose commands print these lines."""
    monkeypatch.setattr(paths, "SLURM_PREFIX", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "elsewhere"))
    (tmp_path / "bin").mkdir()

    def read(sinfo="", squeue=""):
        for name, line in {"sinfo": sinfo, "squeue": squeue}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{line}'\n")
            (tmp_path / "bin" / name).chmod(0o755)
        return cluster.commands.read()

    return read


def test_slurms_commands_are_found_under_the_builds_prefix(answers):
    assert [node.name for node in answers(sinfo="n1|amd|8|1024|idle|(null)").nodes] == ["n1"]


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (
            "gpu:a100:2(S:0-1),tee_asid:milan:15(S:0),tee_epc:64K",
            {"tee_asid": 15, "tee_epc": 65536},
        ),
        ("tee_asid:7003:15,tee_asid:genoa:5", {"tee_asid": 20}),
        ("gres/tee_asid:milan=1", {"tee_asid": 1}),
    ],
)
def test_a_gres_with_a_type_is_counted(answers, text, counts):
    assert answers(sinfo=f"n1|amd|8|1024|idle|{text}").nodes[0].gres == counts


def test_a_waiting_job_has_the_count_of_nodes_that_it_asks_for(answers):
    line = "PENDING|Resources|amd||4|cpu=4,mem=8M,node=4|gres:tee_asid:1|N/A|1:00|9|N/A|(null)"
    assert answers(squeue=line).jobs[0].node_count == 4


def test_a_pyslurm_that_is_too_old_gives_way_to_the_commands(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pyslurm", types.ModuleType("pyslurm"))
    assert cluster._reader.__wrapped__() is cluster.commands.read
    assert "pyslurm doesn't load" in caplog.text


def test_a_reader_sees_nodes_and_the_jobs_in_the_way(lab, read):
    shared = "PartitionName=wide Nodes=sev[1-2] Hidden=YES"
    with lab.changed("slurm.conf", append=shared):
        before = time.time()
        wide = lab.submit("sleep 600", "-p", "wide", "-N2", "-n4", "--mem=1536", "--time=1-1")
        wait_for(lambda: wide.state == "RUNNING", "the job to start")
        lab.submit("true", "-p", "sev", "--mem=1000", "--array=1-9:2", "--job-name=a|b")
        lab.submit("true", "--hold")
        lab.submit("true", "--begin=now+1hour")
        lab.output(["scontrol", "update", "NodeName=sgx1", "State=DRAIN", "Reason=test"])
        try:
            wait_for(lambda: len(read()[1]) == 2, "the scheduler to give each job its reason")
            nodes, jobs = read()
        finally:
            lab.resume("sgx1")
            lab.output(["scancel", *lab.queue()])
            wide.wait()

    nodes = {node.pop("name"): node for node in nodes}
    assert nodes.keys() == {"plain1", "sev1", "sev2", "sgx1"}
    assert nodes["sev1"] == {
        "partitions": ["sev", "wide"],
        "cpus": 2,
        "mib": 8192,
        "gres": {"tee_asid": 15},
        "in_service": True,
    }
    assert (nodes["sgx1"]["gres"], nodes["sgx1"]["in_service"]) == ({"tee_epc": 128}, False)
    array, started = sorted(jobs, key=lambda job: job["partitions"])
    assert before - 1 <= started.pop("started") <= time.time()
    assert started.pop("priority") >= array.pop("priority") > 0
    assert started == {
        "partitions": ["wide"],
        "nodes": ["sev1", "sev2"],
        "cpus": 4,
        "mib": 3072,
        "gres": {},
        "limit": 25 * 3600,
        "copies": 1,
        "admin_comment": "",
        "node_count": 2,
    }
    assert array.pop("admin_comment").startswith("slurm-tee(partition=sev ")
    assert array == {
        "partitions": ["sev"],
        "nodes": [],
        "cpus": 1,
        "mib": 1424,
        "gres": {"tee_asid": 1},
        "started": None,
        "limit": None,
        "copies": 5,
        "node_count": 1,
    }
