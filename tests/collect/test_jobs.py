"""What real jobs leave behind, as `stee report --json` gives it."""

import os
import re
import signal

import pytest

from harness import wait_for
from node.processes import job_folder, pid_of

MIB = 2**20
# Holds 64 MiB in each of two processes, with five threads in all, and writes 32 MiB.
WORK = """#!/usr/bin/python3 -IS
import os, sys, threading, time
child = os.fork()
held = bytearray(b"x") * (64 << 20)
if child:
    for _ in range(3):
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    os.write(os.open("/dev/null", os.O_WRONLY), memoryview(held)[: 32 << 20])
    while time.process_time() < 0.5:
        pass
    print("working", flush=True)
while not os.path.exists("stop"):
    time.sleep(0.05)
if child:
    os.wait()
"""
# Makes a read and a write for each byte.
CALLS = "dd if=/dev/zero of=/dev/null bs=1 count={} status=none"


def values(part):
    return {name: figure and figure["value"] for name, figure in part.items()}


def noted(lab, job, file, pattern):
    """The number after `pattern` in one of the running job's state files, or 0."""
    path = job_folder(lab, job) / file
    match = path.exists() and re.search(pattern + r"(\d+)", path.read_text())
    return int(match[1]) if match else 0


def start_work(lab, *options):
    job = lab.submit(WORK, *options).wait_for_output("working")

    def sampled():
        if "--tee=sev" in options:
            return noted(lab, job, "facts", "written_bytes=") >= 32 * MIB
        figures = {"peak_memory_bytes": 128 * MIB, "threads": 5, "written_bytes": 32 * MIB}
        return all(
            noted(lab, job, "figures", rf"{name}\]\nsource=\w+\nvalue=") >= least
            for name, least in figures.items()
        )

    wait_for(sampled, "a sample of the job at work")
    return job


def assert_saw_the_work(observation):
    usage = values(observation["usage"])
    assert 64 * MIB <= usage["peak_memory_bytes"] < 200 * MIB
    assert 32 * MIB <= usage["written_bytes"] < 33 * MIB
    assert usage["threads"] == 5
    assert usage["run_seconds"] >= 0.5 and usage["cpu_seconds"] > 0
    assert usage["minor_faults"] > 0


def test_a_native_job_leaves_its_own_figures(lab):
    job = start_work(lab, "--job-name=align", "--mem=300M", "--cpus-per-task=2")
    (job.folder / "stop").touch()
    observation = job.wait().observation()
    assert_saw_the_work(observation)
    assert observation["usage"]["peak_memory_bytes"]["value"] >= 128 * MIB
    assert observation["usage"]["cpu_seconds"]["value"] >= 0.5
    assert (observation["outcome"], observation["guest"]) == ("completed", None)
    assert observation["usage"]["syscalls"] is None
    assert observation["platform"]["protection"] == "none"
    expected = {"name": "align", "workload": "align", "node": "plain1", "uid": 42001, "nodes": 1}
    expected |= {"cpus": 2, "memory_bytes": 300 * MIB, "array_task": None}
    assert expected.items() <= observation["job"].items()
    lab.assert_no_leaks(job)


def test_a_guests_figures_are_the_jobs_and_outlive_its_qemu(lab):
    job = start_work(lab, "--tee=sev", "--mem=300M")
    os.kill(pid_of(lab, job, "qemu-system-x86"), signal.SIGKILL)
    observation = job.wait().observation()
    assert_saw_the_work(observation)
    assert observation["outcome"] == "failed"
    assert observation["usage"]["peak_memory_bytes"]["source"] == "agent"
    assert observation["job"]["memory_bytes"] == 300 * MIB
    guest = observation["guest"]
    phases = guest["boot_seconds"]["value"]
    assert list(phases) == ["libvirt", "launch", "kernel", "agent"]
    elapsed = observation["job"]["ended_at"] - observation["job"]["started_at"]
    assert sum(phases.values()) + observation["usage"]["run_seconds"]["value"] <= elapsed
    assert sum(guest["numa_bytes"]["value"].values()) >= 128 * MIB
    assert guest["exits"] is None or guest["exits"]["value"] > 0
    assert "NOT PROTECTED" in lab.run(["stee", "report", job.id]).stdout
    lab.assert_no_leaks(job)


def test_figures_survive_scancel(lab):
    job = start_work(lab).cancel().wait()
    observation = job.observation()
    assert_saw_the_work(observation)
    assert observation["outcome"] == "killed"


@pytest.mark.slow
def test_figures_survive_the_time_limit(lab):
    job = start_work(lab, "--time=1").wait(timeout=280)
    observation = job.observation()
    assert_saw_the_work(observation)
    assert (job.state, observation["outcome"]) == ("TIMEOUT", "killed")


def test_a_job_outlives_its_collector_and_keeps_the_last_sample(lab):
    job = start_work(lab)
    os.kill(pid_of(lab, job, "collect"), signal.SIGKILL)
    (job.folder / "stop").touch()
    assert job.wait().state == "COMPLETED"
    assert_saw_the_work(job.observation())


def test_a_stuck_collector_holds_no_node(lab):
    job = start_work(lab)
    os.kill(pid_of(lab, job, "collect"), signal.SIGSTOP)
    (job.folder / "stop").touch()
    assert job.wait().state == "COMPLETED"
    assert job.observation()["outcome"] == "completed"
    lab.assert_no_leaks(job)


def test_a_cancelled_job_that_exits_cleanly_is_not_completed(lab):
    job = lab.submit("trap '' TERM; echo ready; until [ -e stop ]; do sleep 0.05; done; echo end")
    job.wait_for_output("ready").cancel()
    log = lab.paths.logs / "plain1.steps.log"
    wait_for(lambda: f"[{job.id}.extern] done" in log.read_text(), "the extern step's end")
    (job.folder / "stop").touch()
    assert (job.wait().stdout, job.exit_code, job.signal) == ("ready\nend\n", 0, 0)
    assert job.observation()["outcome"] == "killed"


@pytest.mark.parametrize(
    ("script", "outcome"), [("exit 3", "failed"), ("srun false || true", "completed")]
)
def test_the_script_decides_the_outcome(lab, script, outcome):
    assert lab.sbatch(script).observation()["outcome"] == outcome


def test_a_guest_that_cannot_boot_is_a_refusal(lab):
    with lab.changed("tee.conf", replace={"firmware = default": "firmware = /absent.fd"}):
        job = lab.sbatch("true", "--tee=sev")
    observation = job.observation()
    assert observation["outcome"] == "refused"
    assert not any(observation["usage"].values())


def test_an_array_task_keeps_an_odd_name_as_text(lab):
    name = 'a"b\\ \x1b[2J \x1f ü\udcff'
    job = lab.sbatch("true", "--array=7", f"--job-name={name}", "--tee-workload=w 1")
    described = lab.job(f"{job.id}_7").observation()["job"]
    assert described["name"] == name.replace("\udcff", "\N{REPLACEMENT CHARACTER}")
    assert described["workload"] == "w 1"
    assert "no record" in lab.run(["stee", "report", job.id], user="bob").stderr


@pytest.fixture
def tracepoints(lab):
    if not lab.sandbox.path("/sys/kernel/tracing/events/raw_syscalls").exists():
        pytest.skip("this machine's kernel has no tracepoints for system calls")


def test_an_sgx_job_has_its_system_calls_and_epc_faults(lab, tracepoints):
    job = lab.sbatch("enclave; " + CALLS.format(100_000), "--tee=sgx")
    observation = job.observation()
    assert observation["outcome"] == "completed"
    assert observation["platform"]["epc_bytes"] > 0
    assert 200_000 <= observation["usage"]["syscalls"]["value"] < 250_000
    # The stand-in device makes no enclave, so a kernel with kprobes sees no fault.
    assert observation["enclave"]["created"] == {"source": "supervisor", "value": 0}
    bound = {"source": "minor_faults", "value": observation["usage"]["minor_faults"]["value"]}
    assert observation["enclave"]["epc_faults"] in (bound, {"source": "kprobe", "value": 0})
    assert "EPC faults:" in lab.run(["stee", "report", job.id]).stdout
    lab.assert_no_leaks(job)


def test_a_profiled_job_has_its_own_system_calls_and_no_others(lab, tracepoints):
    other = lab.submit("echo ready; " + CALLS.format(10**9)).wait_for_output("ready")
    job = lab.sbatch(CALLS.format(1_000_000), "--tee-profile")
    other.cancel()
    observation = job.observation()
    assert 2_000_000 <= observation["usage"]["syscalls"]["value"] < 2_050_000
    assert observation["profile"] is not None
    lab.assert_no_leaks(job)


def test_a_full_spool_is_counted_and_fails_no_job(lab):
    spool = lab.paths.state_dir / "spool"
    wait_for(lambda: not list(spool.glob("*.json")), "an empty spool")
    lab.stop("forward")
    counter = spool / "dropped"  # grows by a byte for each, and is never reset
    before = counter.stat().st_size if counter.exists() else 0
    with lab.changed("tee.conf", append="[telemetry]\nspool_limit = 1"):
        kept, dropped = lab.sbatch("true"), lab.sbatch("true")
    assert kept.state == dropped.state == "COMPLETED"
    assert counter.stat().st_size == before + 1
    lab.start()
    assert kept.observation()["outcome"] == "completed"
    assert lab.run(["stee", "report", dropped.id]).returncode == 1
