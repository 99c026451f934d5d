"""A real Prometheus scrapes the lab's service, with the configuration that we ship."""

import json
import re
import shutil
import subprocess

import pytest

from harness import wait_for
from labkit.layout import CHECKOUT
from service.rig import add_to_spool
from service.samples import SEV, SGX, sample

SHIPPED = CHECKOUT / "contrib/monitoring"
ADDRESS = "127.0.0.1:9090"
QUERIES = [
    target["expr"]
    for panel in json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]


def query(lab, expression):
    argv = ["promtool", "query", "instant", "--format=json", f"http://{ADDRESS}", expression]
    result = lab.run(argv)
    return json.loads(result.stdout) if result.returncode == 0 else []


def make_activity(lab):
    """This lab has no hardware, so exits and EPC faults come from made-up runs of nobody's."""
    made_up = {"outcome": "failed", "job": {"uid": 65534}}
    runs = [sample(4_000_000_000, base, **made_up) for base in (SEV, SGX)]
    add_to_spool(lab.paths.state_dir / "spool", runs)
    assert lab.run(["sbatch", "--sensitivity=unheard-of", "--wrap=true"]).returncode != 0


@pytest.fixture
def prometheus(lab):
    folder = lab.folder()
    shutil.copy(SHIPPED / "alerts.yml", folder)
    quickly = "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
    (folder / "prometheus.yml").write_text(quickly + (SHIPPED / "prometheus.yml").read_text())
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    argv = ["prometheus", *options, f"--web.listen-address={ADDRESS}"]
    lab.popen(argv, cwd=folder, stderr=subprocess.DEVNULL)
    wait_for(lambda: query(lab, 'up{job="slurm-tee"} == 1'), "the first scrape")


def test_every_dashboard_query_and_alert_finds_its_metrics(lab, prometheus):
    lab.sbatch("true")
    completed = 'stee_jobs_total{protection="none", outcome="completed"} > 0'
    wait_for(lambda: query(lab, completed), "the job to be counted")
    make_activity(lab)
    for expression in QUERIES:
        wait_for(lambda e=expression: query(lab, e), f"data for {expression}")
    for name in set(re.findall(r"\bstee_\w+", (SHIPPED / "alerts.yml").read_text())):
        assert query(lab, name), f"an alert needs {name}"

    fetch = "import httpx; print(httpx.get('http://127.0.0.1:6828/metrics').text, end='')"
    page = lab.output(["python", "-c", fetch])
    lab.run(["promtool", "check", "metrics"], stdin=page, check=True)
