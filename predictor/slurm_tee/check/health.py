"""Drains and resumes a node: Slurm ignores what a HealthCheckProgram returns."""

import subprocess

from slurm_tee.check.subject import Finding, Subject
from slurm_tee.errors import UserError

_MARK = "slurm-tee: "
_PATIENCE_SECONDS = 25


def _slurm(subject: Subject, name: str, *arguments: str) -> str:
    argv = [subject.machine.slurm_program(name) or name, *arguments]
    # Nothing else, since the caller's SINFO_ variables would narrow the answer.
    env = {"SLURM_CONF": str(subject.slurm.file)}
    try:
        done = subprocess.run(
            argv, env=env, capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{name} got no answer from the controller") from None
    if done.returncode:
        raise UserError(f"{name} failed: {done.stderr.strip()}")
    return done.stdout


def update_state(subject: Subject, errors: list[Finding]) -> None:
    """A node that is out of service for anyone else's reason is left as it is."""
    if not subject.runs_jobs:
        return
    # Without an applied configuration, the node's partitions are unknown and no job can start.
    at_fault = errors and (subject.partitions or subject.unapplied)
    wanted = f"{_MARK}{errors[0].name}: {errors[0].text}" if at_fault else "none"
    arguments = ["--all", "--noheader", "--Node", f"--nodes={subject.node}", "--format=%E"]
    reason = _slurm(subject, "sinfo", *arguments).partition("\n")[0]
    if reason != wanted and (reason == "none" or reason.startswith(_MARK)):
        change = ["State=DRAIN", f"Reason={wanted}"] if at_fault else ["State=UNDRAIN"]
        _slurm(subject, "scontrol", "update", f"NodeName={subject.node}", *change)
