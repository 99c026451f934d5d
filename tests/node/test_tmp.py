"""Where a guest's temporary files go, whatever the job's folder and TMPDIR are."""

from parity.compare import GUEST


def run_in(lab, folder, tmpdir, script):
    argv = ["srun", *GUEST, "bash", "-c", script]
    return lab.run(argv, cwd=folder, env={"TMPDIR": tmpdir}, check=True)


def test_a_tmpdir_that_is_the_working_folder_keeps_its_results(lab):
    lab.run(["sh", "-c", "rm -rf /tmp/both; mkdir /tmp/both"], check=True)
    run_in(lab, "/tmp/both", "/tmp/both/", "echo kept >result")
    assert (lab.paths.tmp / "both/result").read_text() == "kept\n"


def test_a_tmpdir_that_can_only_be_read_gives_way_to_the_private_tmp(lab):
    lab.run(["sh", "-c", "mkdir -p /tmp/used; echo old >/tmp/used/file"], check=True)
    done = run_in(lab, lab.folder(), "/tmp/used", "dirname $(mktemp); cat /tmp/used/file")
    assert done.stdout == "/tmp\nold\n"


def test_a_job_that_works_in_tmp_is_told_and_has_a_private_tmpdir(lab):
    # More than the relay takes before it gives credit back, after the notice.
    script = """
        echo SECRET >$TMPDIR/own; srun --overlap sh -c 'cat $TMPDIR/own'
        mkdir -p /tmp/chosen; TMPDIR=/tmp/chosen srun --overlap printenv TMPDIR
        head -c 2000000 /dev/zero >&2"""
    lab.run(["mkdir", "-p", "/tmp/sites"], check=True)
    done = run_in(lab, "/tmp", "/tmp/sites", script)
    assert (done.stdout, done.stderr.count("\0")) == ("SECRET\n/tmp/chosen\n", 2_000_000)
    assert "/tmp is the host's" in done.stderr
    assert list((lab.paths.tmp / "sites").iterdir()) == []
