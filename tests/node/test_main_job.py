"""`sbatch --tee=sev job.sh`, and the options."""

import os
import re
from pathlib import Path

import pytest

from harness import wait_for
from node.processes import job_processes, pid_of
from parity.compare import GUEST, hold


def test_the_script_runs_in_a_guest_and_leaves_nothing(lab):
    script = """#!/bin/sh
#SBATCH --tee=SEV
uname -r; whoami; pwd; echo "$1|$2|$GREETING|$SLURM_TEE_KIND|$SLURM_TEE_PROTECTION"
cat input >output; echo problem >&2; exit 3"""
    folder = lab.folder()
    (folder / "input").write_text("data\n")
    job = lab.sbatch(script, args=["a b", "c"], env={"GREETING": "hello"}, cwd=folder)

    kernel, *rest = job.stdout.splitlines()
    assert re.match(r"\d+\.\d+", kernel)
    assert kernel != os.uname().release
    assert rest == ["alice", str(folder), "a b|c|hello|sev|emulated"]
    assert job.stderr == "tee: NOT PROTECTED: this cluster only emulates sev-snp\nproblem\n"
    assert (folder / "output").read_text() == "data\n"
    assert (folder / "output").stat().st_uid == folder.stat().st_uid
    assert (job.state, job.exit_code) == ("FAILED", 3)
    lab.assert_no_leaks(job)


def test_it_boots_under_uefi_firmware_too(lab):
    with lab.changed("tee.conf", replace={"firmware = default": ""}):
        job = lab.sbatch("ls -d /sys/firmware/efi", *GUEST)
    assert job.stdout == "/sys/firmware/efi\n"


def test_qemu_is_pinned_interleaved_and_charged_to_the_job(lab):
    job = hold(lab, *GUEST, "-n2")
    qemu = Path(f"/proc/{pid_of(lab, job, 'qemu-system-x86')}")
    masks = [
        re.search(r"Cpus_allowed_list:\s*(\S+)", (thread / "status").read_text())[1]
        for thread in qemu.glob("task/*")
        if (thread / "comm").read_text().startswith("CPU ")
    ]
    assert len(set(masks)) == 2
    assert all(mask.isdigit() for mask in masks)
    policies = {line.split()[1] for line in (qemu / "numa_maps").read_text().splitlines()}
    assert {policy.split(":")[0] for policy in policies} == {"interleave"}

    if "[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        assert re.search(r"AnonHugePages:\s*[1-9]", (qemu / "smaps_rollup").read_text())

    # Memory that was touched outside the cgroup would not be counted in it.
    resident = int(re.search(r"RssAnon:\s*(\d+)", (qemu / "status").read_text())[1]) * 1024
    (stat,) = [
        file
        for root in lab.sandbox.cgroups
        for file in root.glob(f"**/job_{job.id}/tee/memory.stat")
    ]

    def charged():
        return int(re.search(r"(?m)^(?:rss|anon) (\d+)", stat.read_text())[1])

    wait_for(lambda: charged() >= 0.95 * resident, "the cgroup's figures, which lag, to show it")


def test_a_plain_job_gets_no_supervisor_and_no_claim(lab):
    script = 'echo "ready ${SLURM_TEE_KIND-none} ${SLURM_TEE_PROTECTION-none}"; sleep 1000'
    env = {"SLURM_TEE_KIND": "sev", "SLURM_TEE_PROTECTION": "sev-snp"}
    job = lab.submit(script, env=env).wait_for_output("ready")
    assert (job.stdout, job.stderr) == ("ready none none\n", "")
    assert not {"supervisor", "relay"} & job_processes(lab, job).keys()


@pytest.mark.parametrize("command", ["sbatch", "srun", "salloc"])
def test_options_are_in_the_help_and_checked(lab, command):
    shown = lab.run([command, "--help"]).stdout
    assert "--tee=KIND" in shown
    assert "--sensitivity=LEVEL" in shown
    refused = lab.run([command, "--tee=tdx", "--wrap=:" if command == "sbatch" else "true"])
    assert refused.returncode != 0
    assert "sev, sev-es, sev-snp, sgx, none or auto" in refused.stderr


@pytest.mark.parametrize("ports", ["80", "65536", "8888,", "8888:1", "-1", ",".join(["2000"] * 33)])
def test_bad_ports_are_refused(lab, ports):
    refused = lab.run(["sbatch", *GUEST, f"--tee-ports={ports}", "--wrap=true"])
    assert "from 1024 to 65535" in refused.stderr


@pytest.mark.parametrize(
    ("variable", "flags", "partition"),
    [("Sev", [], "sev"), ("sev", ["--tee=none"], "plain"), ("", [], "plain")],
)
def test_the_flag_beats_the_variable(lab, variable, flags, partition):
    job = lab.submit("true", "--hold", *flags, env={"SLURM_TEE": variable})
    assert job.fields["Partition"] == partition


def test_a_bad_variable_is_named(lab):
    assert "SLURM_TEE is" in lab.run(["sbatch", "--wrap=true"], env={"SLURM_TEE": "yes"}).stderr
