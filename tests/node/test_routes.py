"""By whatever route a task comes, it runs in the guest or not at all."""

import os
import shutil

import pytest

from harness import wait_for
from node.processes import job_folder
from parity.compare import GUEST, NATIVE, hold, run_step, step_argv

HOST = os.uname().release


def in_guest(printed):
    releases = printed.split()
    return bool(releases) and all(r[0].isdigit() and r != HOST for r in releases)


def test_a_step_from_outside_with_no_options_runs_in_the_guest(lab, guest):
    assert in_guest(lab.run(step_argv(guest, "uname", "-r")).stdout)


def test_a_step_with_no_environment_runs_in_the_guest(lab, guest):
    assert in_guest(lab.run(step_argv(guest, "--export=NONE", "/bin/uname", "-r")).stdout)


def test_a_step_that_claims_another_partition_runs_in_the_guest(lab, guest):
    env = {"SLURM_JOB_PARTITION": "plain", "SLURM_TEE_KIND": ""}
    assert in_guest(lab.run(step_argv(guest, "uname", "-r"), env=env).stdout)


def test_each_task_of_multi_prog_runs_in_the_guest(lab, guest):
    script = "printf '0 uname -r\\n1 /bin/uname -r\\n' >c; srun --overlap -n2 --multi-prog c"
    printed = run_step(lab, guest, script)["stdout"]
    assert in_guest(printed)
    assert len(printed.split()) == 2


def test_an_inner_srun_cannot_turn_the_tee_off(lab, guest):
    done = run_step(lab, guest, "srun --overlap --tee=none uname -r")
    assert (done["stdout"], done["status"]) == ("", 1)
    assert "--tee=none was asked for" in done["stderr"]


@pytest.mark.parametrize(
    "option", ["--task-prolog=", "--task-epilog=", "SLURM_TASK_PROLOG=", "SLURM_TASK_EPILOG="]
)
def test_task_scripts_are_refused(lab, guest, option):
    folder = lab.folder()
    hook = folder / "hook"
    hook.write_text(f"#!/bin/sh\ntouch {folder}/ran\n")
    hook.chmod(0o755)
    flags, env = ([f"{option}{hook}"], {}) if option[0] == "-" else ([], {option[:-1]: str(hook)})

    done = lab.run(step_argv(guest, *flags, "echo", "task"), env=env)
    assert "would run on the host" in done.stderr
    assert done.stdout == ""
    known = lab.run(step_argv(guest, *GUEST, *flags, "echo", "task"), env=env)
    assert (known.stdout, known.returncode) == ("", 1)
    assert not (folder / "ran").exists()

    assert lab.run(["srun", *flags, "echo", "task"], env=env).stdout == "task\n"
    wait_for((folder / "ran").exists, "the script to run in a plain job")


@pytest.mark.parametrize(
    "how", ["srun --prolog=./hook", "srun --epi ./hook", "SLURM_PROLOG=./hook srun"]
)
def test_srun_in_a_guest_starts_nothing_on_the_host(lab, guest, how):
    script = f"printf '#!/bin/sh\\ntouch ran' >hook; chmod +x hook; {how} --overlap true"
    done = run_step(lab, guest, script)
    assert "would run outside the job's guest" in done["stderr"]
    assert "ran" not in done["files"]


def test_a_preloaded_library_is_loaded_in_the_guest_alone(lab, guest):
    folder = lab.folder()
    (folder / "mark.c").write_text("""
        #include <stdio.h>
        #include <sys/utsname.h>
        __attribute__((constructor)) static void mark(void)
        { struct utsname u; uname(&u); dprintf(1, "%s\\n", u.release); }""")
    lab.run(["gcc", "-shared", "-fPIC", "-o", "mark.so", "mark.c"], cwd=folder, check=True)
    script = f"LD_PRELOAD={folder}/mark.so srun --overlap -n1 true"
    assert in_guest(run_step(lab, guest, script)["stdout"])


def test_only_listed_commands_reach_the_host(lab, guest):
    done = run_step(lab, guest, "salloc touch ran; (exec -a touch srun ran)")
    assert done["stderr"].count("can't be used inside a guest") == 2
    assert "ran" not in done["files"]


def test_a_job_submitted_from_a_guest_has_its_own_options(lab, guest):
    script = (
        "for o in '' --tee=sev; do squeue -h -o %P -j $(sbatch --parsable -H $o --wrap=:); done"
    )
    assert run_step(lab, guest, script)["stdout"] == "plain\nsev\n"
    script = "sbatch -Q -W -o out --wrap='echo ${SLURM_GRES-unset}' >/dev/null; cat out"
    assert run_step(lab, guest, script)["stdout"] == "unset\n"


@pytest.mark.parametrize("route", ["--export=NONE", "--export-file", "list", "salloc", "REST"])
def test_a_job_whose_options_are_lost_or_absent_runs_in_a_guest(lab, route):
    folder = lab.folder()
    script = f"#!/bin/sh\n/bin/uname -r >{folder}/out"
    (folder / "env").write_bytes(b"A=1\0")
    if route == "salloc":
        lab.run(["salloc", "--partition=sev"], stdin=script + "; exit\n", check=True)
    elif route == "REST":
        lab.job(lab.rest_submit(script, partition="sev")["job_id"]).wait()
    elif route == "list":
        with lab.changed("slurm.conf", replace={"JobSubmitPlugins=lua": ""}):
            lab.sbatch(script, "--partition=plain,sev", "--exclude=plain1", "--mem=1G")
    else:
        lab.sbatch(script, *GUEST, route + f"={folder}/env" * (route == "--export-file"))
    assert in_guest((folder / "out").read_text())


@pytest.mark.parametrize("request_", [["--tee=sev"], ["--sensitivity=high"]])
def test_a_step_cannot_ask_for_more_than_its_job_has(lab, request_):
    done = lab.run(step_argv(hold(lab, *NATIVE), *request_, "echo", "ran"))
    assert (done.stdout, done.returncode) == ("", 1)
    assert "whose protection is none" in done.stderr


def test_a_variable_that_the_filter_never_saw(lab):
    folder = lab.folder()
    (folder / "env").write_bytes(b"SLURM_TEE=sev\0")
    with lab.changed("slurm.conf", replace={"JobSubmitPlugins=lua": ""}):
        job = lab.sbatch("echo ran", f"--export-file={folder}/env")
    assert (job.state, job.stdout) == ("FAILED", "")
    assert "--tee=sev was asked for" in job.stderr


@pytest.mark.parametrize("plugstack", ["", "optional /absent/spank_tee.so"])
def test_a_node_without_the_plugin_is_drained(lab, plugstack):
    with lab.changed("plugstack.conf", text=plugstack):
        assert lab.sbatch("echo ran").stdout == "ran\n"
        job = lab.submit("echo ran", "--partition=sev", "--nodelist=sev1")
        wait_for(lambda: "sev1" in lab.out_of_service(), "the guard to drain the node")
        job.cancel().wait()
    lab.resume("sev1")
    assert job.stdout == ""


def test_without_a_record_only_a_plain_job_runs(lab):
    plain, protected = hold(lab, *NATIVE), hold(lab, *GUEST)
    for job in plain, protected:
        (job_folder(lab, job) / "record").rename(job_folder(lab, job) / "aside")
    claim = {"SLURM_JOB_PARTITION": "plain"}
    ran, refused = (lab.run(step_argv(j, "echo", "ran"), env=claim) for j in (plain, protected))
    for job in plain, protected:
        (job_folder(lab, job) / "aside").rename(job_folder(lab, job) / "record")
    assert ran.stdout == "ran\n"
    assert (refused.stdout, refused.returncode) == ("", 1)
    assert "has no record" in refused.stderr


@pytest.mark.parametrize(
    "earlier",
    [
        "s/^restart=.*/restart=7/",
        "s/^partition=.*/partition=plain/;s/^protection=.*/protection=none/",
    ],
)
def test_the_record_of_another_run_is_not_used(lab, earlier):
    """As when Slurm skips the prolog of a requeued job."""
    prolog = lab.folder("root") / "prolog"
    prolog.write_text(
        f"#!/bin/sh\n/bin/sed -i '{earlier}' /run/slurm-tee/job-$SLURM_JOB_ID/record\n"
    )
    prolog.chmod(0o755)
    with lab.changed("slurm.conf", replace={f"{lab.paths.libexec_dir}/prolog-guard": str(prolog)}):
        job = lab.sbatch("echo ran", *GUEST)
    assert (job.state, job.stdout) == ("FAILED", "")
    assert "no record of this run" in job.stderr
    shutil.rmtree(prolog.parent)


def test_without_an_extern_step_nothing_runs(lab):
    with lab.changed("slurm.conf", replace={"PrologFlags=Alloc,Contain": "PrologFlags=Alloc"}):
        job = lab.sbatch("echo ran", *GUEST)
    assert (job.state, job.stdout) == ("FAILED", "")
    assert "PrologFlags=Alloc,Contain" in job.stderr


def test_a_heterogeneous_job_fails_on_the_node_too(lab):
    parts = ["--partition=plain", "true", ":", "--partition=sev", "--mem=1G", "echo", "ran"]
    with lab.changed("slurm.conf", replace={"JobSubmitPlugins=lua": ""}):
        done = lab.run(["srun", *parts])
    assert done.stdout == ""
    assert "can't be heterogeneous" in done.stderr
