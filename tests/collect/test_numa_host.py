"""Collection on an emulated AMD host with four NUMA nodes, KVM, kprobes and cgroup v2."""

import json

from harness.host import MARKS
from harness.host_lab import NUMA_NODES
from slurm_tee.observation import Observation

pytestmark = MARKS

MIB = 2**20


def observed(job):
    return Observation.model_validate_json(json.dumps(job["observation"]))


def test_the_kprobe_counts_each_cgroups_own_calls(host):
    for cgroup, calls in ("first", 3000), ("second", 500):
        assert host["kprobe"][cgroup][1:] == ["source=kprobe", f"value={calls}"]


def test_the_kernel_has_the_function_that_reloads_a_page(host):
    assert host["kprobe"]["real"][1:] == ["source=kprobe", "value=0"]


def test_a_killed_guests_exits_equal_the_kernels_own_counts(host):
    job = host["killed_guest"]
    guest, kernel = observed(job).guest, job["kernel"]
    reasons = guest.exit_reasons.value
    assert guest.exits.value == sum(reasons.values()) == kernel["exits"] > 0
    assert reasons["io"] == kernel["io_exits"] > 0
    assert reasons["interrupt"] == kernel["irq_exits"] + kernel["irq_window_exits"] > 0
    assert reasons["hlt"] == kernel["halt_exits"]
    assert observed(job).outcome == "refused"


def test_a_guests_figures_are_its_jobs(host):
    run = observed(host["sev_job"])
    assert (run.outcome, run.platform.protection) == ("completed", "sev-snp")
    assert run.platform.emulated
    assert sum(run.guest.numa_bytes.value.values()) > 64 * MIB
    assert (run.job.cpus, run.job.memory_bytes) == (1, 128 * MIB)
    for figure in run.usage.peak_memory_bytes, run.usage.written_bytes:
        assert figure.source == "agent" and 16 * MIB <= figure.value < 32 * MIB
    phases = run.guest.boot_seconds.value
    assert list(phases) == ["libvirt", "launch", "kernel", "agent"]
    elapsed = run.job.ended_at - run.job.started_at
    assert 0 < sum(phases.values()) + run.usage.run_seconds.value <= elapsed


def test_a_guests_memory_is_measured_on_every_node(host):
    run = observed(host["placements"]["interleave"])
    sizes = run.guest.numa_bytes.value
    assert run.platform.numa_nodes == NUMA_NODES
    assert list(sizes) == [str(node) for node in range(NUMA_NODES)]
    assert min(sizes.values()) > max(sizes.values()) * 0.9 > 100 * MIB


def test_native_jobs_are_measured_on_cgroup_v2(host):
    assert observed(host["plain_job"]).outcome == "failed"
    assert observed(host["cancelled_job"]).outcome == "killed"
    run = observed(host["profiled_job"])
    assert run.outcome == "out_of_memory"
    assert 100_000 <= run.usage.syscalls.value < 150_000
    assert run.usage.cpu_seconds.source == "cgroup"
    assert 64 * MIB < run.usage.peak_memory_bytes.value <= 136 * MIB
