"""Runs the same thing in two places, and reduces each run to what must be equal."""

import os
import re
import stat

from harness import write_script

NATIVE = ("--partition=plain",)
GUEST = ("--tee=sev",)


def tidy(text, folder):
    """Without what names the job, its node or its folder, and without our own notices."""
    text = re.sub(r"(?m)^(\w+: )?tee: .*NOT PROTECTED.*\n", "", text.replace(str(folder), "FOLDER"))
    text = re.sub(r"\b(plain|sev|sgx)\d\b", "NODE", text)
    # Slurm's own remarks come in any order.
    text = re.sub(r"(?m)^.*(\*\*\* .* \*\*\*|Job step aborted|: Exited with exit).*\n", "", text)
    return re.sub(r"StepId=[\d.]+|job\d+", "JOB", text)


def files(folder):
    found = {}
    for path in folder.rglob("*"):
        if not re.fullmatch(r"slurm-\d+\.(out|err)", path.name):
            about = path.lstat()
            content = path.read_bytes() if stat.S_ISREG(about.st_mode) else None
            target = os.readlink(path) if path.is_symlink() else None
            owner = (about.st_uid, about.st_gid)
            found[str(path.relative_to(folder))] = (oct(about.st_mode), owner, content, target)
    return found


def outcome(job):
    job.wait()
    return {
        "state": job.state,
        "status": (job.exit_code, job.signal),
        "stdout": tidy(job.stdout, job.folder),
        "stderr": tidy(job.stderr, job.folder),
        "files": files(job.folder),
    }


def hold(lab, *options, user="alice"):
    """A running job that waits for steps."""
    return lab.submit("echo ready; exec sleep 3000", *options, user=user).wait_for_output("ready")


def step_argv(job, *argv):
    return ["srun", f"--jobid={job.id}", "--overlap", "--ntasks=1", *argv]


def run_step(lab, job, script, user="alice"):
    """Runs a script as a step of the job, in a new folder."""
    folder = lab.folder(user)
    write_script(folder / "case", script)
    done = lab.run(step_argv(job, "./case"), user=user, cwd=folder)
    return {
        "status": done.returncode,
        "stdout": tidy(done.stdout, folder),
        "stderr": tidy(done.stderr, folder),
        "files": files(folder),
    }
