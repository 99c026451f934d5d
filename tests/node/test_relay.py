"""The relay by itself, in a job folder that has no guest behind it."""

import fcntl


def test_a_relay_that_cannot_reach_a_living_supervisor_says_so(lab):
    folder = lab.folder()
    relay = lab.paths.libexec_dir / "relay"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = lab.run([relay, folder, "0", "true"])
    assert done.returncode == 1
    assert "can't reach the job's guest: No such file" in done.stderr
