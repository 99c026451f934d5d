"""Jobs on a host as Debian installs it, with systemd and cgroup v2, whatever this machine is."""

from harness.host import MARKS

pytestmark = MARKS


def test_a_job_is_confined_outlives_its_slurmd_and_reports_its_streams_and_status(host):
    job = host["plain_job"]
    assert (job["state"], job["exit_code"]) == ("FAILED", 3)
    assert (job["stdout"], job["stderr"]) == ("a b ran 1\n", "oh\n")
    assert job["leaks"] == []


def test_the_leak_check_sees_a_job_until_it_is_cancelled(host):
    job = host["cancelled_job"]
    assert any(leak.endswith(": sleep 1000") for leak in job["while_running"])
    assert any(leak.startswith("path /sys/fs/cgroup/") for leak in job["while_running"])
    assert (job["state"], job["leaks"]) == ("CANCELLED", [])


def test_an_sev_job_runs_in_a_guest_in_the_jobs_cgroup(host):
    job = host["sev_job"]
    assert (job["state"], job["result"]) == ("COMPLETED", "result\n")
    kind, user, kernel = job["stdout"].splitlines()[0].split()
    assert (kind, user) == ("sev", "alice")
    assert "cloud" in kernel  # The host's is the generic one.
    assert "NOT PROTECTED" in job["stderr"]
    assert job["cgroup"].endswith(f"/job_{job['id']}/tee\n")
    assert job["leaks"] == []


def test_a_job_whose_guest_is_killed_as_it_boots_never_runs(host):
    job = host["killed_guest"]
    assert (job["state"], job["stdout"], job["leaks"]) == ("FAILED", "", [])
    assert "killed" in job["stderr"]
    assert job["cgroup"].endswith(f"/job_{job['id']}/tee\n")


def test_no_node_is_drained_and_the_lab_leaves_no_cgroup(host):
    lab = host["lab_down"]
    assert lab["unified"] and lab["before"]
    assert (lab["drained"], lab["after"]) == ({}, [])
