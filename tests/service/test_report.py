"""What `stee report` says."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.samples import SEV, SGX, measured, observation, sample
from slurm_tee.report import of_last_run
from slurm_tee.report.text import render

PAUSING = {"exit_reasons": measured({"pause": 9_000_000})}
FAULTS = 50_000_000


def text(*observations):
    return " ".join(render(of_last_run(observations)).split())


def test_the_command_prints_a_guests_figures_with_their_sources(served):
    served.submit(sample(41, SEV, job={"array_id": 40, "array_task": 1}))
    for spelling in "41", "40_1", "41;hpc", "41.batch", " 41\n":
        result = served.stee("report", spelling)
        assert result.returncode == 0
        assert result.stdout.startswith("Job ID:          41 (40_1)\n")
    for line in [
        "Protection: sev-snp (",
        "Run time: 00:01:40 [clock]",
        "CPU time: 00:05:00, 75% of 4 CPUs [cgroup]",
        "Peak memory: 2.0 GiB, 25% of 8.0 GiB [cgroup]",
        "Start-up: 4.50 s (libvirt 0.50, kernel 4.00) [supervisor]",
        "1010.0 MiB on node 0, 990.0 MiB on node 1, imbalance 1.0%",
        "KVM exits: 9,000 [tracepoint]",
        "Exit reasons: npf 5,000, hlt 3,900, pause 100",
    ]:
        assert line in " ".join(result.stdout.split())
    assert "Advice" not in result.stdout


def test_json_has_null_for_what_is_unknown(served):
    served.submit(sample(42, SEV, guest={"exits": None}))
    [node] = json.loads(served.stee("report", "--json", "42").stdout)["nodes"]
    assert (node["protection"], node["startup_seconds"]) == ("sev-snp", 4.5)
    assert node["observation"]["guest"]["exits"] is None
    assert "KVM exits:       unknown" in served.stee("report", "42").stdout


@pytest.mark.parametrize(("job", "cause"), [("999", "no record"), ("../x", "not a job id")])
def test_a_job_that_cannot_be_shown_gets_a_message(served, job, cause):
    result = served.stee("report", job)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_emulation_is_never_shown_as_protection_and_gets_no_speed_advice():
    emulated = observation(1, SEV, platform={"emulated": True}, guest=PAUSING)
    [node] = of_last_run([emulated]).nodes
    assert (node.protection, node.advice) == ("emulated", [])
    assert "NOT PROTECTED" in text(emulated) and "encrypted" not in text(emulated)


@pytest.mark.parametrize(
    ("created", "given"), [(measured(1), "sgx"), (measured(0), "none"), (None, "none")]
)
def test_an_sgx_job_is_protected_only_if_it_made_an_enclave(created, given):
    run = observation(1, SGX, enclave={"created": created})
    assert of_last_run([run]).nodes[0].protection == given
    assert ("NOT PROTECTED" in text(run)) == (given == "none")


@pytest.mark.parametrize(
    ("debug", "words"),
    [(measured(2), "had 2 of 2"), (measured(1), "had 1 of 2"), (None, "Debug enclaves: unknown")],
)
def test_an_sgx_job_that_may_have_had_a_debug_enclave_is_not_protected(debug, words):
    run = observation(1, SGX, enclave={"created": measured(2), "debug": debug})
    assert of_last_run([run]).nodes[0].protection == "none"
    assert "NOT PROTECTED" in text(run) and words in text(run)
    assert ("Sign the job's programs" in text(run)) == bool(debug)


def test_a_sealed_job_is_said_to_be_only_as_far_as_that_is_true():
    assert "Sealed" not in text(observation(1, SEV))
    assert "Sealed: yes, by the node's word" in text(observation(1, SEV, platform={"sealed": True}))
    emulated = observation(1, SEV, platform={"sealed": True, "emulated": True})
    assert "Sealed: in form only" in text(emulated)
    assert "Sealed" not in text(observation(1, SEV, platform={"sealed": True}, outcome="refused"))


def test_a_refused_job_had_no_protection():
    refused = observation(1, SEV, outcome="refused")
    assert of_last_run([refused]).nodes[0].protection is None
    assert "did not run" in text(refused) and "encrypted" not in text(refused)


@pytest.mark.parametrize(
    ("base", "changes", "words"),
    [
        (SEV, {"guest": PAUSING}, "22,500 PAUSE exits a second. Use fewer threads"),
        (SEV, {"guest": {"numa_bytes": measured({"0": 9, "1": 0})}}, "spread unevenly"),
        (SEV, {"usage": {"run_seconds": measured(1.0)}}, "several such runs in one job"),
        (SEV, {"outcome": "out_of_memory"}, "--mem"),
        (SGX, {"enclave": {"epc_faults": measured(FAULTS, "kprobe")}}, "enclave thrashed"),
        (SGX, {"enclave": {"epc_faults": measured(FAULTS, "minor_faults")}}, "may have thrashed"),
        (SGX, {"usage": {"syscalls": measured(9_000_000)}}, "90,000 system calls"),
    ],
)
def test_advice_comes_where_the_numbers_call_for_it(base, changes, words):
    assert of_last_run([observation(1, base)]).nodes[0].advice == []
    [advice] = of_last_run([observation(1, base, **changes)]).nodes[0].advice
    assert words in advice


def test_minor_faults_of_a_job_that_fits_the_epc_are_only_a_bound():
    faults = {"epc_faults": measured(FAULTS, "minor_faults")}
    shown = text(observation(1, SGX, enclave=faults, platform={"epc_bytes": 64 << 30}))
    assert "EPC faults: at most 50,000,000" in shown and "Advice" not in shown


def test_memory_kept_on_one_node_on_purpose_is_no_imbalance():
    guest = {"numa_policy": "local", "numa_bytes": measured({"0": 9, "1": 0})}
    [node] = of_last_run([observation(1, SEV, guest=guest)]).nodes
    assert (node.numa_imbalance, node.advice) == (None, [])


def test_only_the_last_run_is_shown_with_all_its_nodes():
    def run(node, restart, start):
        job = {"node": node, "restart": restart, "started_at": start, "ended_at": start + 10}
        return observation(1, job=job)

    runs = [run("b", 1, 901), run("a", 1, 900), run("c", 0, 895), run("d", 1, 5)]
    assert [node.observation for node in of_last_run(runs).nodes] == [runs[1], runs[0]]


@given(st.text(max_size=200))
def test_a_jobs_name_cannot_add_a_line_or_steer_the_terminal(name):
    name += "\x1b[2J\nProtection:      sev-snp"
    lines = render(of_last_run([observation(1, job={"name": name})])).split("\n")
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("Protection") for line in lines) == 1
