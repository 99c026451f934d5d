"""Whom the broker vouches for in a job on several nodes, and which results belong together."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from slurm_tee_seal import carrier, manifest
from slurm_tee_seal.broker import groups
from slurm_tee_seal.errors import SealError


def run_together(owner, bundle, label):
    _ = owner.site.program  # built now, or both threads would build it at once
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda rank: owner.run(bundle, rank=rank, label=label), (0, 1)))


def gathered(owner, *nodes):
    folder = owner.new("gathered")
    for rank, ran in enumerate(nodes):
        shutil.copytree(ran.results, folder / f"node-{rank}")
    return folder


def test_results_open_only_as_the_whole_of_one_run(owner):
    script = 'echo "$SLURM_NODEID of $SLURM_JOB_NUM_NODES: $SLURM_TEE_NODES"; exit $SLURM_NODEID'
    bundle = owner.pack(script, "--nodes", "2", "--runs", "2")
    first, second = (run_together(owner, bundle, label) for label in "ab")
    opened = owner.open(gathered(owner, *first), bundle)
    assert (opened.status, "outcome: failed" in opened.stdout) == (3, True)
    assert (opened.output / "node-1/stdout").read_text() == "1 of 2: 198.19.0.1 198.19.0.2\n"
    for nodes, words in [
        (first[:1], "node-1 has no receipt"),
        (first[::-1], "holds the results of node 1"),
        ([first[0], second[1]], "from different runs"),
    ]:
        assert words in owner.open(gathered(owner, *nodes), bundle).stderr
    assert "already has a node 1" in owner.run(bundle, rank=1, label="a").refusal
    assert "used up" in owner.run(bundle, rank=0, label="c").refusal
    assert "has no node 2" in owner.run(bundle, rank=2, label="c").refusal


def test_no_script_starts_while_a_node_is_not_vouched_for(owner, monkeypatch):
    monkeypatch.setattr(groups, "WAIT_SECONDS", 0.1)
    bundle = owner.pack("true", "--nodes", "2")
    debugged = owner.processor(manifest.load(bundle).digest(), policy=0xB0000)

    def offer_a_weak_peer(host, _):
        try:
            wait_for(owner.keys_given, "the first node to ask for its peers")
            ran = owner.run(bundle, rank=1, label="a", reporter=debugged.report)
            assert "allows debugging" in ran.refusal
            asked = len(owner.keys_given())
            wait_for(lambda: len(owner.keys_given()) > asked + 1, "it to ask again")
        finally:
            host.send(carrier.Message.STOP)

    ran = owner.run(bundle, rank=0, label="a", meanwhile=offer_a_weak_peer)
    assert "before all its nodes had attested" in ran.refusal
    assert {path.rpartition("/")[2] for path in owner.keys_given()} == {"peers"}


def test_a_node_cannot_join_a_run_whose_first_node_has_given_up(monkeypatch):
    runs, group = groups.Groups(), ("manifest", "None", "label")
    assert runs.join(groups.Member(group, 0, "a"), lambda: 1) == 1
    monkeypatch.setattr(groups, "JOIN_SECONDS", 0)
    with pytest.raises(SealError, match="over five minutes ago"):
        runs.join(groups.Member(group, 1, "b"), lambda: 2)
