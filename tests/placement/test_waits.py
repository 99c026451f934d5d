import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.rig import node, queued
from slurm_tee.cluster.snapshot import Snapshot, array_size, host_names, in_service
from slurm_tee.placement.waits import pools

NOW = 1000


def free(*jobs, nodes=None):
    return pools(Snapshot(nodes or [node("a"), node("b")], list(jobs)), NOW)["a"].free


def test_room_comes_as_running_jobs_end():
    assert free() == [(0, 1)]
    jobs = queued("a", 100, 2, NOW - 40), queued("a", 500, 4, NOW)
    assert free(*jobs) == [(0, 0.25), (NOW + 60, 0.5), (NOW + 500, 1)]


def test_waiting_jobs_go_first_and_an_array_counts_each_task():
    assert free(queued("a", 100, 4, copies=5)) == [(NOW + 200, 0), (NOW + 200, 0.5), (NOW + 300, 1)]
    assert free(queued("a", 1, copies=10**6))[-1] == (NOW + 10**6, 1)


def test_a_job_that_waits_in_two_partitions_burdens_each_by_half():
    assert free(queued("a,b", 100))[-1] == (NOW + 50, 1)


def test_the_filters_estimate_beats_the_limit_until_the_job_outlives_it():
    noted = {"admin_comment": "x slurm-tee(partition=a run=30.0)"}
    assert free(queued("a", 600, 8, NOW - 10, **noted))[-1] == (NOW + 20, 1)
    assert free(queued("a", 600, 8, NOW - 100, **noted))[-1] == (NOW + 70, 1)
    assert free(queued("a", 600, 8, NOW - 590, **noted))[-1] == (NOW + 10, 1)


def test_gres_and_other_partitions_jobs_fill_a_node_too():
    assert free(queued("a", 100, 1, NOW, gres={"tee_epc": 512}))[0] == (0, 0.5)
    assert free(queued("b", 100, 4, NOW), nodes=[node("a,b", name="b")])[0] == (0, 0.5)


def test_a_job_on_several_nodes_takes_its_gres_on_each():
    nodes = [node("a"), node("a", name="a2")]
    wide = queued("a", 100, 2, gres={"tee_epc": 1024}, node_count=2)
    assert free(wide, nodes=nodes) == [(0, 0), (NOW + 100, 1)]
    started = wide._replace(started=NOW, nodes=("a", "a2"))
    assert free(started, nodes=nodes)[0] == (0, 0)
    assert free(started, nodes=[node("a"), node("a", name="a3"), node("b", name="a2")])[0] == (
        0,
        0.5,
    )


@given(st.lists(st.tuples(st.integers(1, 9999), st.integers(1, 20), st.booleans()), max_size=60))
def test_room_only_grows_and_ends_whole(jobs):
    steps = free(*(queued("a", s, cpus, NOW if runs else None) for s, cpus, runs in jobs))
    times, shares = zip(*steps, strict=True)
    assert list(times) == sorted(times)
    assert list(shares) == sorted(shares)
    assert shares[-1] == pytest.approx(1)


def test_host_lists_arrays_and_states_are_read_as_slurm_spells_them():
    assert host_names("a[08-10,3],r[1-2]n[1,2]x,b") == (
        *("a08", "a09", "a10", "a3"),
        *("r1n1x", "r1n2x", "r2n1x", "r2n2x", "b"),
    )
    assert [array_size(text) for text in ("N/A", "7", "1-9:2,12%4")] == [1, 1, 6]
    states = ["idle+powered_down", "MIXED+DRAIN", "down+not_responding", "allocated"]
    assert list(map(in_service, states)) == [True, False, False, True]
