"""The scripts of tests/parity, natively and in a container that has the node's own programs."""

import re
import shutil
from contextlib import suppress

import pytest

from harness import wait_for, write_script
from parity.cases import BROKEN, SCRIPTS
from parity.compare import NATIVE, files, outcome, tidy
from parity.test_terminal import Terminal
from sgx.rig import NOTICE, SGX, configured, scone_debug

USER = "bob"
# A user namespace has no number for the user's other groups, though their rights still hold.
NAME_OTHER_GROUPS = {"user and groups", "permissions", "setgid folder"}
# These need a job to themselves, or a second SGX node.
APART = {"task pid", "background job outlives the script", "submitting"}
CASES = {n: s for n, s in SCRIPTS.items() if n not in NAME_OTHER_GROUPS | APART}
NOTHING = {".out": "", ".err": "", ".status": "0\n"}
ALL_CASES = (
    'for d in */; do (cd "$d"; ./case 2>&1 >.out | cat >.err; echo $PIPESTATUS >.status); done'
)


def run_cases(lab, *options):
    """All in one job, each in a folder of its own."""
    top = lab.folder(USER)
    for name, script in CASES.items():
        (top / name.replace(" ", "_")).mkdir()
        write_script(top / name.replace(" ", "_") / "case", script)
    lab.output(["chown", "-R", f"{USER}:", top])
    job = lab.sbatch(ALL_CASES, *options, "-n2", "--mem=1G", user=USER, cwd=top)
    assert job.state == "COMPLETED", job.stderr
    results = {}
    for name in CASES:
        folder = top / name.replace(" ", "_")
        streams = {}
        for stream in ".out", ".err", ".status":
            streams[stream] = tidy((folder / stream).read_text(errors="surrogateescape"), folder)
            (folder / stream).unlink()
        results[name] = streams | {"files": files(folder)}
    return results


@pytest.fixture(scope="module")
def native(lab):
    results = run_cases(lab, *NATIVE)
    quiet = [n for n, r in results.items() if r == r | NOTHING and len(r["files"]) == 1]
    assert not quiet
    assert not [n for n, r in results.items() if BROKEN.search(r[".err"])]
    return results


def test_the_scripts_do_the_same(lab, engine, native):
    image = scone_debug(lab)
    shutil.copytree("/etc/alternatives", image / "etc/alternatives", symlinks=True)
    with configured(lab, binds="/usr"):
        contained = run_cases(lab, f"--tee-image={image}")
    assert {n: r for n, r in contained.items() if r != native[n]} == {
        n: r for n, r in native.items() if r != contained[n]
    }


def both(lab, script, *options, act=None, **keywords):
    """The outcome of a whole job, once it has been found to be the same in both places."""
    places = (*NATIVE, "--mem=128"), SGX
    jobs = [lab.submit(script, *where, *options, **keywords) for where in places]
    for job in jobs if act else ():
        act(job.wait_for_output("ready"))
    native, contained = map(outcome, jobs)
    contained["stderr"] = re.sub(f"tee: {NOTICE}.*\n", "", contained["stderr"])
    assert contained == native
    lab.assert_no_leaks(jobs[1])
    return native


def test_a_job_keeps_its_arguments_environment_process_and_status(lab):
    env = {"ODD": "line\nbreak = \\ ' \" \udcff", "EMPTY": "", "LARGE": "x" * 100_000}
    script = f"""
        printf '[%s]' "$@" "$ODD" "${{EMPTY-unset}}" ${{#LARGE}}; {SCRIPTS["task pid"]}
        kill -0 -- -$$ && echo leader; ls /proc/self/fd; cat shared; sleep 1000 & exit 7"""
    folder = lab.folder("root")
    (folder / "file").write_text("for the group\n")
    lab.output(["sh", "-c", "chgrp research file; chmod 640 file"], cwd=folder)
    with configured(lab, binds=folder):
        script = script.replace("shared", f"{folder}/file")
        result = both(lab, script, args=["", "a b", "-x", "$(no)"], env=env)
    assert (result["state"], result["status"]) == ("FAILED", (7, 0))
    assert all(text in result["stdout"] for text in ("same", "leader", "for the group"))


def test_a_job_killed_by_a_signal_reports_that_signal(lab):
    assert both(lab, "kill -ABRT $$")["status"] == (0, 6)


def processes_in(lab, folder):
    for process in lab.sandbox.path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process.stat().st_uid != 0 and (process / "cwd").readlink() == folder:
                yield process.name


def test_each_signal_reaches_whom_it_is_for_once(lab):
    # Real-time signals queue, so a second delivery would show.
    script = """#!/usr/bin/python3 -S
import os, signal
names = {40: "batch", 41: "full", 42: "all", 43: "last"}
signal.pthread_sigmask(signal.SIG_BLOCK, names)
who = "task" if os.fork() else "child"
if who == "child":
    print("ready", flush=True)
name = None
while name != "last":
    name = names[signal.sigwait(names)]
    with open(who, "a") as log:
        print(name, file=log)
"""

    def act(job):
        def heard(who, name):
            file = job.folder / who
            wait_for(lambda: file.exists() and name in file.read_text(), f"the signal for {name}")

        job.cancel("--batch", "--signal=40")
        heard("task", "batch")
        job.cancel("--full", "--signal=41")
        heard("task", "full"), heard("child", "full")
        lab.run(["kill", "-42", *processes_in(lab, job.folder)], check=True)
        heard("task", "all"), heard("child", "all")
        # Signals are passed on in order, so any copy of the last has come before this one.
        job.cancel("--batch", "--signal=43")

    with configured(lab, binds="/usr"):
        result = both(lab, script, act=act)
    assert result["files"]["task"][2].split() == [b"batch", b"full", b"all", b"last"]
    assert result["files"]["child"][2].split() == [b"full", b"all"]


def test_scancel_leaves_time_to_tidy_up(lab):
    script = "trap 'echo tidy | cat >done; exit 0' TERM; echo ready; sleep 1000 & wait"
    result = both(lab, script, act=lambda job: job.cancel())
    assert (result["state"], result["files"]["done"][2]) == ("CANCELLED", b"tidy\n")


def test_many_tasks_share_the_one_container(lab):
    script = "readlink /proc/self/ns/mnt; srun -n24 --overcommit readlink /proc/self/ns/mnt"
    namespaces = lab.sbatch(script, "--tee=sgx").stdout.split()
    assert (len(namespaces), len(set(namespaces))) == (25, 1)


def test_a_job_submits_another(lab):
    job = lab.sbatch("sbatch --parsable --tee=none --wrap 'echo ${SLURM_TEE_KIND-native}'", *SGX)
    assert lab.job(job.stdout.strip()).wait().stdout == "native\n"


def test_a_shell_at_a_terminal_gets_its_size_and_interrupts(lab):
    terminal = Terminal(lab, ["salloc", *SGX])
    terminal.expect("$ ")
    terminal.type(
        "PS1=$((6*7))%; stty size; enclave; sh -c 'echo $((2+2))asleep; exec sleep 999'\n"
    )
    terminal.expect("31 97")
    terminal.expect("mapped a stand-in")
    terminal.expect("4asleep")
    terminal.type("\x03")
    terminal.expect("42%")
    terminal.type("exit 5\n")
    assert terminal.process.wait(60) == 5
    terminal.close()
