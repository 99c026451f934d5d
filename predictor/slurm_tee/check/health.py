"""Drains and resumes a node: Slurm ignores what a HealthCheckProgram returns."""

from slurm_tee.check.subject import Finding, Subject
from slurm_tee.cluster.commands import output

_MARK = "slurm-tee: "
_PATIENCE_SECONDS = 25


def _slurm(subject: Subject, *argv: str) -> str:
    # Nothing else, since the caller's variables could narrow the answer.
    return output(list(argv), {"SLURM_CONF": str(subject.slurm.file)}, _PATIENCE_SECONDS)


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
