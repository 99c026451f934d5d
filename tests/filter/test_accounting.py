"""Minimums for the accounts and QOS that a real slurmdbd gives a job by default."""

import shutil

import pytest

from harness import Lab, wait_for
from labkit import cluster, daemons, layout
from labkit.daemons import Daemon

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(600)]

SLURMDBD_CONF = """
DbdHost=lab
SlurmUser=slurm
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=lab
AccountingStorageEnforce=associations,limits,qos
"""
ASSOCIATIONS = [
    "cluster lab",
    "qos careful",
    "account hospital,physics,biology,chemistry",
    "user alice account=hospital defaultaccount=hospital",
    "user alice account=physics",
    "user alice account=biology qos=careful,normal defaultqos=careful",
    "user alice account=chemistry qos=careful",
    "qos brief maxwall=90 flags=DenyOnLimit",
    "account geology maxwall=120",
    "user alice account=geology qos=brief,normal defaultqos=normal",
    "user alice account=geology partition=plain qos=normal maxwall=5",
]


def start_accounting(lab):
    def answers(*argv):
        return lambda: lab.run(argv, root=True).returncode == 0

    options = ["--no-defaults", f"--datadir={lab.paths.live}/db", "--innodb-log-file-size=16M"]
    lab.output(["mariadb-install-db", *options])
    socket = f"--socket={lab.paths.live}/db/socket"
    options += [socket, "--user=root", "--skip-grant-tables", "--bind-address=127.0.0.1"]
    daemons.start(lab.sandbox, Daemon("mariadbd", ["mariadbd", *options]))
    wait_for(answers("mariadb-admin", socket, "ping"), "MariaDB", 120)
    conf = lab.paths.slurm_etc / "slurmdbd.conf"
    conf.touch(0o600)
    conf.write_text(SLURMDBD_CONF)
    shutil.chown(conf, "slurm")
    lab.stop("slurmctld")
    with open(lab.paths.slurm_etc / "slurm.conf", "a") as slurm_conf:
        slurm_conf.write(ACCOUNTING)
    for file in (lab.paths.live / "spool/slurmctld").glob("clustername"):
        file.unlink()
    daemons.start(lab.sandbox, Daemon("slurmdbd", ["slurmdbd", "-D"]))
    wait_for(answers("sacctmgr", "show", "cluster"), "slurmdbd", 120)
    for words in ASSOCIATIONS:
        lab.output(["sacctmgr", "--immediate", "add", *words.split()])
    lab.restart()


@pytest.fixture(scope="module")
def site():
    """A lab of its own, since Slurm's state doesn't survive a change of its accounting."""
    paths = layout.Layout(f"{layout.default_name()}-dbd")
    cluster.down(paths)
    try:
        lab = Lab(cluster.up(paths))
        start_accounting(lab)
        with open(paths.conf_dir / "tee.conf", "a") as conf:
            conf.write("[account hospital]\nminimum = high\n[qos careful]\nminimum = low\n")
        lab.output(["stee", "config", "apply"])
        yield lab
    finally:
        cluster.down(paths)


@pytest.mark.parametrize(
    ("options", "partition"),
    [
        ([], "sev"),
        (["-A", "Physics"], "plain"),
        (["-A", "biology"], "sev"),
        (["-A", "biology", "--qos=normal"], "plain"),
        (["-A", "chemistry", "--qos=Careful"], "sev"),
    ],
)
def test_defaults_count_like_what_the_job_names(site, options, partition):
    assert site.submit("true", "--hold", *options).fields["Partition"] == partition


@pytest.mark.parametrize("options", [["-p", "plain"], ["-A", "chemistry"]])
def test_no_default_slips_below_its_minimum(site, options):
    assert site.run(["sbatch", "--hold", *options, "--wrap=true"]).returncode != 0


@pytest.mark.parametrize("change", ["Account=hospital", "Account=", "QOS=careful", "QOS="])
def test_a_plain_job_cannot_take_on_a_minimum(site, change):
    job = site.submit("true", "--hold", "-A", "biology", "--qos=normal")
    site.run(["scontrol", "update", f"JobId={job.id}", change])
    assert (job.fields["Account"], job.fields["QOS"]) == ("biology", "normal")


@pytest.mark.parametrize(("qos", "limit"), [("brief", "01:30:00"), ("normal", "02:00:00")])
def test_a_job_that_asks_for_its_whole_maxwall_still_runs(site, qos, limit):
    options = ["--tee=sev", "-A", "geology", f"--qos={qos}", f"--time={limit}"]
    wait_for(lambda: "MaxWall" in site.run(["stee", "explain", *options]).stdout, "the filter")
    job = site.sbatch("true", *options)
    assert (job.state, job.fields["TimeLimit"]) == ("COMPLETED", limit)
