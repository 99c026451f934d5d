"""Whole jobs, natively and in a guest: output, files, exit status and Slurm's final state."""

import time

import pytest

from harness import wait_for
from parity.compare import GUEST, NATIVE, outcome


def both(lab, script, *options, act=None, **keywords):
    """The outcome, once it has been found to be the same in both places."""
    jobs = [lab.submit(script, *where, *options, **keywords) for where in (NATIVE, GUEST)]
    for job in jobs if act else ():
        act(job.wait_for_output("ready"))
    native, guest = map(outcome, jobs)
    assert guest == native
    lab.assert_no_leaks(jobs[1])
    return guest


def test_arguments_environment_and_status(lab):
    env = {
        "ODD": "line\nbreak = \\ ' \" \udcff",
        "EMPTY": "",
        "BASH_FUNC_greet%%": '() {  echo "hello $1"\n}',
        **{f"LARGE{n}": "x" * 100_000 for n in range(6)},
    }
    script = """
        printf '[%s]' "$@" "$ODD" "${EMPTY-unset}"; greet you
        env | grep ^LARGE | sort | sha1sum
        env | cut -d= -f1 | grep -E '^[A-Z_]+$' | grep -vE 'TEE|GRES|SPANK' | sort >names
        echo $SLURM_MEM_PER_NODE; nproc; echo problem >&2; exit 7"""
    result = both(lab, script, "--mem=700M", args=["", "a b", "-x", "$(no)\n"], env=env)
    assert (result["state"], result["status"]) == ("FAILED", (7, 0))
    assert "hello you" in result["stdout"]


def test_modules_load(lab):
    script = """
        mkdir m; printf '#%%Module\\nsetenv TOOL loaded\\nprepend-path PATH /opt/tool\\n' >m/tool
        source /usr/share/modules/init/bash; module use $PWD/m; module load tool
        srun bash -c 'echo $TOOL ${PATH%%:*}; module unload tool; echo ${TOOL-gone}'"""
    assert both(lab, script)["stdout"] == "loaded /opt/tool\ngone\n"


def test_one_file_for_both_streams_keeps_their_order(lab):
    script = "for i in {1..300}; do echo out $i; echo err $i >&2; done; srun echo step; echo end"
    result = both(lab, script, "--error=slurm-%j.out")
    assert result["stdout"].startswith("out 1\nerr 1\nout 2\n")


def test_a_job_killed_by_a_signal_reports_that_signal(lab):
    assert both(lab, "kill -ABRT $$")["status"] == (0, 6)


def test_scancel_leaves_time_to_tidy_up(lab):
    script = "trap 'echo tidy >done; exit 0' TERM; echo ready; sleep 1000 & wait"
    result = both(lab, script, act=lambda job: job.cancel())
    assert result["state"] == "CANCELLED"
    assert result["files"]["done"][2] == b"tidy\n"


def test_what_a_killed_task_wrote_is_on_the_host(lab):
    script = """#!/usr/bin/python3 -S
import mmap, os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.write(os.open("written", os.O_WRONLY | os.O_CREAT, 0o644), b"w" * 300000)
fd = os.open("mapped", os.O_RDWR | os.O_CREAT, 0o644)
os.ftruncate(fd, 300000)
mapping = mmap.mmap(fd, 0)
mapping[:] = b"m" * 300000
print("ready", flush=True)
signal.pause()
"""
    result = both(lab, script, act=lambda job: job.cancel("--signal=KILL"))
    assert result["files"]["mapped"][2] == b"m" * 300000


@pytest.mark.parametrize(
    ("scope", "heard"), [("--batch", ["shell"]), ("--full", ["child", "shell"])]
)
def test_a_signal_reaches_whom_it_is_for(lab, scope, heard):
    script = """
        listen() { until [ -e stop ]; do sleep 0.1 & wait $!; done 2>&-; }
        trap ': >shell' USR1
        (trap ': >child' USR1; echo ready; listen) &
        listen; wait"""

    def act(job):
        job.cancel(scope, "--signal=USR1")
        for who in heard:
            wait_for((job.folder / who).exists, f"the {who} to hear it")
        (job.folder / "stop").touch()

    result = both(lab, script, act=act)
    assert sorted(result["files"].keys() - {"job.sh", "stop"}) == heard


@pytest.mark.slow
def test_warning_signal_then_time_limit_with_grace(lab):
    script = """
        trap 'echo warned' USR2; trap 'echo term' TERM
        while :; do sleep 1000 & wait $!; done"""
    with lab.changed("tee.conf", append="[placement]\nstretch_time = no"):
        result = both(lab, script, "--time=2", "--signal=B:USR2@30")
    assert (result["state"], result["stdout"]) == ("TIMEOUT", "warned\nterm\n")


def test_suspend_stops_even_a_task_that_ignores_tstp(lab):
    script = """
        trap '' TSTP; touch ticks; echo ready
        until [ -e stop ]; do echo >>ticks; sleep 0.05; done"""
    job = lab.submit(script, *GUEST).wait_for_output("ready")
    ticks = job.folder / "ticks"
    sizes = []

    def stands_still():
        # Only time can show that no tick comes. Three equal sizes mean forty missed ticks.
        time.sleep(1)
        sizes.append(ticks.stat().st_size)
        return sizes[-3:] == [sizes[-1]] * 3

    lab.output(["scontrol", "suspend", job.id])
    wait_for(stands_still, "the task to stop")
    lab.output(["scontrol", "resume", job.id])
    wait_for(lambda: ticks.stat().st_size > sizes[-1], "the task to go on")
    (job.folder / "stop").touch()
    assert job.wait().state == "COMPLETED"


def test_requeue_from_inside(lab):
    script = """
        echo run ${SLURM_RESTART_COUNT-0} >>runs
        [ -n "$SLURM_RESTART_COUNT" ] || { echo ready; scontrol requeue $SLURM_JOB_ID; sleep 1000; }
        echo ready"""

    def hurry(job):
        wait_for(lambda: job.state == "PENDING", "the requeue")
        wait_for(lambda: not lab.leaks(job), "the first run's end")
        # Slurm refuses credentials from the second in which it revoked the first run's.
        lab.output(["scontrol", "update", f"JobId={job.id}", "StartTime=now+3"])

    assert both(lab, script, "--requeue", act=hurry)["files"]["runs"][2] == b"run 0\nrun 1\n"


def test_array_and_dependency(lab):
    folder = lab.folder()
    write = "echo $SLURM_ARRAY_TASK_ID $SLURM_TEE_KIND >part$SLURM_ARRAY_TASK_ID"
    array = lab.submit(write, *GUEST, "--array=1-2", cwd=folder)
    merge = lab.sbatch("cat part*", *GUEST, f"--dependency=afterok:{array.id}", cwd=folder)
    assert merge.stdout == "1 sev\n2 sev\n"


def test_a_peak_of_nine_tenths_of_the_memory_fits(lab):
    # dd's buffer and a few megabytes of its own: 90% of 1 GiB.
    result = both(lab, "dd if=/dev/zero of=/dev/null bs=919M count=1 status=none", "--mem=1G")
    assert result["state"] == "COMPLETED"


@pytest.mark.parametrize(
    "script",
    ["dd if=/dev/zero of=/dev/null bs=400M count=1; true", "exec cat /dev/zero >/dev/shm/big"],
)
def test_too_much_memory_ends_with_a_message(lab, script):
    job = lab.sbatch(script, *GUEST, "--mem=200M")
    assert job.state == "FAILED"
    assert "out of memory" in job.stderr
    assert "200 MiB" in job.stderr
