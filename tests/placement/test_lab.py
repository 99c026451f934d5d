"""The whole loop on a real Slurm: observation, service, table, filter, explanation."""

import json
import re
import uuid

import pytest

from harness import wait_for
from labkit.sgx import default_image
from service.rig import add_to_spool
from service.samples import measured, sample


@pytest.fixture
def quick(lab):
    with lab.changed("tee.conf", append="[placement]\nrefresh = 1"):
        wait_for(lambda: "wait 0 s" in explain(lab, "-p", "sev"), "a table of an idle cluster")
        yield


def explain(lab, *options):
    return lab.run(["stee", "explain", *options]).stdout


@pytest.mark.parametrize(
    "options",
    [
        ["--sensitivity=medium", "--time=10"],
        ["--tee=sgx", "--mem=1G", "--export=NONE"],
        ["--sensitivity=high", "-p", "plain"],
        ["--tee=sev", "-c3"],
    ],
)
def test_explain_agrees_with_the_filter_and_submits_nothing(lab, quick, options):
    explained = lab.run(["stee", "explain", *options])
    assert not lab.queue()
    submitted = lab.run(["sbatch", "--hold", *options], stdin="#!/bin/sh\n")
    assert explained.returncode == submitted.returncode
    outcome = re.split("^(?:placed|refused): ", explained.stdout, flags=re.MULTILINE)[1]
    assert outcome.splitlines() == re.findall("tee: (.*)", submitted.stderr)


def test_explain_reads_a_scripts_directives_and_passes_sbatchs_errors_on(lab):
    script = lab.folder() / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH --tee=sgx\n")
    text = explain(lab, script)
    assert "plain (none): not eligible: its protection, none, does not satisfy --tee=sgx" in text
    assert "placed: partition sgx" in text
    wrong = lab.run(["stee", "explain", "--mem=lots"])
    assert (wrong.returncode, "--mem" in wrong.stderr) == (1, True)


def test_the_decision_is_recorded_and_the_time_stretched(lab, quick):
    fields = lab.submit("true", "--hold", "--sensitivity=high", "--time=10").fields
    assert fields["TimeLimit"] > "00:10:00"
    pattern = r"slurm-tee\(partition=sev levels=high slowdown=[\d.]+ basis=\w+ .*time=10\)"
    assert re.fullmatch(pattern, fields["AdminComment"])


def test_a_run_with_many_epc_faults_moves_the_next_submission_to_sev(lab, quick):
    options = ["--mem=60", f"--tee-image={default_image(lab.paths)}"]
    job = lab.sbatch("enclave; sleep 1", "--tee=sgx", "--job-name=align", *options)
    report = lab.run(["stee", "report", "--json", "--wait=60", job.id], check=True)
    seen = json.loads(report.stdout)["nodes"][0]["observation"]
    assert seen["outcome"] == "completed", job.stderr

    def next_partition(workload, seconds):
        asked = ["--tee=auto", f"--job-name={workload}", *options]

        def table_has_the_run():
            told = re.search(
                r"sgx \(sgx\).*wait 0 s.* run (\d+) s,.*counters", explain(lab, *asked)
            )
            return told and abs(int(told[1]) - seconds) < 1

        wait_for(table_has_the_run, "the run to reach the table")
        return lab.submit("true", "--hold", *asked).fields["Partition"]

    def after_a_run(workload, seconds, faults):
        """The real run with other figures: how fast a job can fault depends on the machine."""
        run = sample(
            4_000_000_001,
            seen,
            id=str(uuid.uuid4()),
            job={"id": 4_000_000_001, "name": workload, "workload": workload},
            usage={"run_seconds": measured(seconds)},
            enclave={"epc_faults": measured(faults, "kprobe")},
        )
        add_to_spool(lab.paths.state_dir / "spool", [run])
        return next_partition(workload, seconds)

    assert next_partition("align", seen["usage"]["run_seconds"]["value"]) == "sgx"
    assert after_a_run("align", 12, faults=1_000_000) == "sev"
    assert after_a_run("fold", 12, faults=1000) == "sgx"


def test_the_service_exports_the_gres_of_each_node(lab, quick):
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:6828/metrics').read().decode())"
    metrics = lab.output(["python3", "-c", fetch])
    assert 'stee_key_slots{node="sev2"} 15.0' in metrics
    assert 'stee_epc_used_bytes{node="sgx1"} 0.0' in metrics
    assert re.search(r"^stee_table_published_timestamp_seconds [1-9]", metrics, re.MULTILINE)
