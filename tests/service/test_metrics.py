"""The metrics and the alert rules, as promtool sees them."""

import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from labkit.layout import CHECKOUT
from service.samples import ALICE, SEV, SGX, measured, sample

RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


def promtool(*args, text=None):
    result = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def page(served):
    job = {"name": "patient-17", "workload": "patient-17"}
    guest = sample(1, SEV, job=job)
    enclave = sample(2, SGX, enclave={"debug": measured(1, "supervisor")})
    served.submit(guest, guest, enclave, sample(3, SEV, platform={"emulated": True}))
    served.submit(guest)
    (served.folder / "state/service/refusals").write_text('level 2\n"} 9\n')
    served.stee("forward", "--once", '--node=a"b').check_returncode()
    return served.request("GET", "/metrics").text


def test_promtool_accepts_the_metrics(page):
    promtool("check", "metrics", text=page)


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        ("stee_jobs_total", {"protection": "sev-snp", "emulated": "false"}, 1),
        ("stee_jobs_total", {"emulated": "true", "outcome": "completed"}, 1),
        ("stee_repeated_observations_total", {}, 2),
        ("stee_guest_boot_seconds_sum", {"emulated": "false"}, 4.5),
        ("stee_guest_boot_phase_seconds_total", {"phase": "kernel"}, 8),
        ("stee_kvm_exits_total", {}, 18_000),
        ("stee_kvm_exits_by_reason_total", {"reason": "pause"}, 200),
        ("stee_epc_faults_total", {"source": "kprobe"}, 700),
        ("stee_debug_enclaves_total", {"protection": "sgx"}, 1),
        ("stee_numa_imbalance_ratio_bucket", {"le": "0.02"}, 2),
        ("stee_submit_refusals_total", {}, 2),
        ("stee_spool_limit_observations", {"node": 'a"b'}, 100_000),
    ],
)
def test_each_observation_counts_once(page, name, labels, value):
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    chosen = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    assert sum(chosen) == value


def test_no_user_or_job_is_named(page):
    assert "patient" not in page and f'"{ALICE}"' not in page


def test_promtool_accepts_the_configuration_and_every_rule_passes_its_test():
    promtool("check", "config", CHECKOUT / "contrib/monitoring/prometheus.yml")
    promtool("test", "rules", RULE_TESTS)
    rules = re.findall(r"alert: (\w+)", (CHECKOUT / "contrib/monitoring/alerts.yml").read_text())
    assert set(rules) == set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text()))
