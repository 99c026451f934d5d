"""Files that a guest shares with the host and with other guests."""

import fcntl
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from harness import wait_for
from parity.compare import GUEST, NATIVE, hold, run_step, step_argv

# As in prolog-epilog/files/caching.c.
SETTLED_AFTER_S = 60
SETTLED_MS = 3000

COUNTERS = {
    "flock": "for i in {1..8}; do flock lock sh -c 'echo $(($(cat count) + 1)) >count'; done",
    "record lock": """/usr/bin/python3 -S -c '
import fcntl, os
fd, reader = os.open("count", os.O_RDWR), os.open("count", os.O_RDONLY)
for _ in range(8):
    fcntl.lockf(fd, fcntl.LOCK_EX)
    os.pwrite(fd, b"%3d" % (int(os.pread(reader, 9, 0)) + 1), 0)
    fcntl.lockf(fd, fcntl.LOCK_UN)'""",
    "sqlite": """for i in {1..8}; do echo 'update t set n = n + 1;'; done |
        sqlite3 -cmd '.timeout 100000' db
        flock lock sh -c "sqlite3 -cmd '.timeout 100000' db 'select n from t' >count" """,
}


class Shell:
    """A shell in a guest, so that a test can act on the host between two of its commands."""

    def __init__(self, lab, job):
        self.folder = lab.folder()
        pipe = subprocess.PIPE
        argv = step_argv(job, "--unbuffered", "bash")
        self.process = lab.popen(argv, cwd=self.folder, stdin=pipe, stdout=pipe, text=True)

    def __call__(self, command):
        print(f"{{ {command}; }} 2>&1; echo; echo END", file=self.process.stdin, flush=True)
        printed = ""
        while (line := self.process.stdout.readline()) != "END\n":
            assert line, f"the shell ended during {command!r}: {printed}"
            printed += line
        return printed.strip()


@pytest.fixture
def shell(lab, guest):
    shell = Shell(lab, guest)
    yield shell
    shell.process.communicate()


def test_two_guests_and_a_native_job_contend_for_locks(lab, guest):
    jobs = [guest, hold(lab, *GUEST), hold(lab, *NATIVE)]
    for kind, script in COUNTERS.items():
        folder = lab.folder()
        prepare = "echo 0 >count; sqlite3 db 'create table t(n); insert into t values (0)'"
        lab.run(["sh", "-c", prepare], cwd=folder, check=True)
        meet = "touch here$SLURM_JOB_ID; until [ $(ls here* | wc -l) = 3 ]; do sleep 0.02; done\n"
        steps = [lab.popen(step_argv(job, "bash", "-c", meet + script), cwd=folder) for job in jobs]
        assert [step.wait() for step in steps] == [0, 0, 0]
        assert int((folder / "count").read_text()) == 24, kind


def test_a_killed_task_gives_up_its_lock(lab, guest):
    folder = lab.folder()
    step = lab.popen(
        step_argv(guest, "sh", "-c", "exec 3>lock; flock 3; touch held; sleep 1000"), cwd=folder
    )
    wait_for((folder / "held").exists, "the lock")
    with open(folder / "lock") as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        step.terminate()
        fcntl.flock(lock, fcntl.LOCK_EX)


@pytest.mark.slow
def test_a_wal_database_is_busy_for_all_but_one_kernel(shell):
    shell("sqlite3 db 'pragma journal_mode=wal; create table t(n)'")
    with closing(sqlite3.connect(shell.folder / "db")) as host:
        host.execute("select * from t").fetchall()
        assert "lock" in shell("sqlite3 db 'insert into t values (1)'")
    assert shell("sqlite3 db 'insert into t values (1); select count(*) from t'") == "1"


def test_changes_on_the_host_show_at_once(shell):
    file = shell.folder / "f"
    assert "No such file" in shell("cat f")
    for text in "first", "other", "a longer one", "s":
        file.write_text(text)
        assert shell("cat f") == text
    (shell.folder / "new").write_text("replaced")
    assert shell("ls") == "f\nnew"
    (shell.folder / "new").rename(file)
    assert shell("cat f; ls") == "replacedf"
    file.unlink()
    assert shell("test -e f; echo $?") == "1"


def test_a_folder_that_is_made_anew_is_found(shell):
    assert shell("mkdir d; ls d") == ""
    (shell.folder / "d").rmdir()
    (shell.folder / "d").mkdir()
    (shell.folder / "d/f").write_text("new")
    assert shell("cat d/f") == "new"


def test_an_open_file_grows(shell):
    (shell.folder / "log").write_text("one\n")
    assert shell("exec 3<log; cat <&3") == "one"
    with open(shell.folder / "log", "a") as log:
        log.write("two\n")
    wait_for(lambda: shell("cat <&3") == "two", "the new line")


@pytest.mark.slow
def test_software_that_root_changes_is_read_whole(lab, shell):
    file = lab.folder("root") / "tool"
    file.write_text("short")
    settled = file.stat().st_ctime + SETTLED_AFTER_S + 2
    wait_for(lambda: time.time() > settled, "the file to count as settled", 2 * SETTLED_AFTER_S)
    assert shell(f"cat {file}") == "short"
    file.write_text("a longer release")
    assert shell(f"cat {file}") == "a longer release"


def test_more_folders_than_the_server_keeps_open(shell):
    script = "mkdir -p top/{1..600}; cd top/1; touch ../{1..600}/f; mv ../../top ../../moved; ls"
    assert shell(script) == "f"


def test_a_home_that_refuses_root_and_appears_late(lab, guest):
    """A FUSE mount of one user's turns root away, as a root-squashed export does."""
    real, home = lab.folder(), lab.folder()
    (real / "input").write_text("data")
    owner = real.stat().st_uid
    rights = "+sys_admin,+dac_override"
    as_user = ["setpriv", f"--reuid={owner}", f"--regid={owner}", "--clear-groups"]
    as_user += [f"--inh-caps={rights}", f"--ambient-caps={rights}"]
    mount = [*as_user, "bindfs", "--no-allow-other", "-f", real, home]
    server = lab.popen(mount, root=True, node=guest.node)
    try:
        wait_for(lambda: lab.run(["ls", home], node=guest.node).stdout == "input\n", "the mount")
        assert "Permission denied" in lab.run(["ls", home], root=True, node=guest.node).stderr
        done = run_step(lab, guest, f"cd {home} && cp input output")
        assert (done["status"], (real / "output").read_text()) == (0, "data")
    finally:
        lab.run(["umount", "--lazy", home], root=True, node=guest.node)
        server.kill()


def test_tmp_is_private_but_shows_what_the_host_has(lab):
    prepare = "mkdir -p /tmp/run /tmp/old /tmp/job-tmp; echo mine >/tmp/input"
    lab.run(["sh", "-c", prepare], check=True)
    lab.run(
        ["sh", "-c", "echo theirs >/tmp/shared; mkdir -p -m777 /tmp/trap"], user="bob", check=True
    )
    script = """
        cat /tmp/input /tmp/shared >all; pwd -P >where
        for place in /tmp/old /tmp/trap; do echo SECRET >$place/scratch; done
        (ulimit -c unlimited; sh -c 'kill -ABRT $$'); ls /tmp/core.* >cores
        for place in /tmp /dev/shm $TMPDIR; do echo SECRET >$place/scratch; done
        cat $TMPDIR/scratch"""
    argv = ["srun", *GUEST, "bash", "-c", script]
    done = lab.run(argv, cwd="/tmp/run", env={"TMPDIR": "/tmp/job-tmp"}, check=True)
    tmp = lab.paths.tmp
    assert done.stdout == "SECRET\n"
    assert (tmp / "run/all").read_text() == "mine\ntheirs\n"
    assert done.stderr.count("Read-only file system") == 2
    assert (tmp / "run/cores").read_text().startswith("/tmp/core.sh.")
    assert sorted(file.name for file in (tmp / "run").iterdir()) == ["all", "cores", "where"]
    assert (tmp / "run/where").read_text() == "/tmp/run\n"
    assert [*tmp.rglob("scratch"), *lab.sandbox.path("/dev/shm").rglob("scratch")] == []


def test_slurms_commands_refuse_the_guests_own_paths(lab, guest):
    script = "sbcast case /tmp/copy; srun --overlap -o /tmp/log true; cd /tmp"
    script += "; srun --overlap -n1 touch made; ls made"
    done = run_step(lab, guest, script)
    assert done["stderr"].count("which is the job's own") == 2
    assert done["stdout"] == "made\n"
    assert not [name for name in ("copy", "log", "made") if (lab.paths.tmp / name).exists()]


def test_the_guests_own_files_stay_when_the_node_replaces_its_own(lab, shell):
    before = shell("head -1 /etc/hosts")
    lab.output(["sh", "-c", "cp /etc/hosts /etc/hosts.new; mv /etc/hosts.new /etc/hosts"])
    shell(f"sleep {SETTLED_MS / 1000 + 0.5}")  # until what the guest knows of /etc has expired
    assert shell("ls -l /etc >/dev/null; head -1 /etc/hosts") == before
    assert before.startswith("198.18.0.15 ")


def test_a_job_submitted_from_tmp_itself_keeps_its_results(lab):
    argv = [
        "srun",
        *GUEST,
        "sh",
        "-c",
        "echo kept >$PWD/result; echo SECRET >$(mktemp -t leak.XXX)",
    ]
    done = lab.run(argv, cwd="/tmp", check=True)
    assert (lab.paths.tmp / "result").read_text() == "kept\n"
    assert list(lab.paths.tmp.glob("leak.*")) == []
    assert "/tmp is the host's" in done.stderr
