"""stee check on real nodes: its guest, and its place in Slurm's health check."""

import json
import os

from slurm_tee.check.boot import TRIAL_JOB


def check(lab, *options, node="sev1"):
    done = lab.run(["stee", "check", "--json", *options], root=True, node=node)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return done.returncode, {finding["name"]: finding for finding in report["findings"]}, report


def trial_remains(lab):
    found = list(lab.paths.run_dir("sev1").glob(f"job-{TRIAL_JOB}"))
    for file in lab.sandbox.path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] if str(TRIAL_JOB) in file.read_text() else []
        except OSError:
            continue
    return found


def test_the_lab_has_no_fault_but_its_emulation(lab):
    for node in (None, "plain1", "sgx1"):
        status, found, _ = check(lab, node=node)
        assert (status, list(found)) == (0, ["emulation"])


def test_boot_runs_a_task_in_a_guest_and_claims_no_encryption_under_emulation(lab):
    status, found, report = check(lab, "--boot")
    assert (status, list(found)) == (0, ["emulation", "boot-unencrypted"])
    (boot,) = report["boots"]
    assert boot["guest"].startswith("Linux 6.")
    assert os.uname().release not in boot["guest"]
    assert boot["encrypted"] is False
    assert trial_remains(lab) == []


def test_boot_gives_the_cause_that_a_job_would_get(lab):
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\nimage = /no/image"}):
        status, found, _ = check(lab, "--boot")
    assert status == 1
    assert "can't read /no/image/vmlinuz" in found["boot-failed"]["text"]
    assert trial_remains(lab) == []


def test_the_health_check_drains_and_undrains_only_for_its_own_reasons(lab):
    def health(node):
        # The environment that slurmd gives it.
        program = lab.paths.libexec_dir / "health-check"
        lab.run(["env", "-i", f"SLURMD_NODENAME={node}", program], root=True, node=node)

    lab.output(["scontrol", "update", "NodeName=sev2", "State=DRAIN", "Reason=new fan"])
    with lab.changed("tee.conf", replace={"[guest]": "[guest]\ngroup = no-such"}):
        for node in ("plain1", "sev1", "sev2"):
            health(node)
        assert lab.out_of_service() == {
            "sev1": "slurm-tee: group-missing: there is no group no-such",
            "sev2": "new fan",
        }
    health("sev1")
    health("sev2")
    assert lab.out_of_service() == {"sev2": "new fan"}
    lab.output(["scontrol", "update", "NodeName=sev2", "State=UNDRAIN"])
