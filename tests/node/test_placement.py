"""Where a guest's memory lands, on an emulated host with four NUMA nodes, KVM and cgroup v2."""

from collections import Counter

import pytest

from harness.host import MARKS
from harness.host_lab import NUMA_NODES

pytestmark = MARKS

PAGE = 4096


def by_node(job):
    pages = sum(map(Counter, job["pages"]), Counter())
    return [pages[str(node)] * PAGE for node in range(NUMA_NODES)]


@pytest.mark.parametrize("policy", ["interleave", "mirror"])
def test_memory_is_even_and_charged_to_the_job(host, policy):
    job = host["placements"][policy]
    sizes = by_node(job)
    assert sum(sizes) > 512 << 20
    assert sizes == pytest.approx([sum(sizes) / NUMA_NODES] * NUMA_NODES, rel=0.02)
    assert (job["job"], job["warning"]) == (f"job_{job['id']}", "")
    assert job["charged"] > sum(sizes)
    assert job["observation"]["guest"]["numa_policy"] == policy


def test_mirrored_memory_follows_the_vcpus(host):
    job = host["placements"]["mirror"]
    assert job["vcpus"] == [[cpu] for cpu in range(NUMA_NODES)]
    assert sorted(map(list, job["pages"])) == [[str(node)] for node in range(NUMA_NODES)]


def test_without_our_policy_it_is_uneven_and_the_job_is_warned(host):
    job = host["placements"]["control"]
    assert max(by_node(job)) > sum(by_node(job)) / 2
    assert "are not on the NUMA nodes that --tee-numa=interleave gives them" in job["warning"]


def test_only_a_guest_with_cores_of_its_own_halts_without_an_exit(host):
    shared, own = (host["placements"][name] for name in ("control", "interleave"))
    assert shared["halt_exits"] > own["halt_exits"] == 0
    assert own["exits"] > 0
    assert (shared["yielding"], own["yielding"]) == ([False] * NUMA_NODES, [True] * NUMA_NODES)
