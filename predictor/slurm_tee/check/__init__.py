"""`stee check`: what is wrong with a machine's part in the cluster, and what to do about it."""

from slurm_tee.check import container, guest, hardware, installation, slurm
from slurm_tee.check.subject import Finding, Subject

_TOPICS = (installation, slurm, hardware, guest, container)


def findings(subject: Subject) -> list[Finding]:
    """Errors first."""
    found = dict.fromkeys(finding for topic in _TOPICS for finding in topic.check(subject))
    return sorted(found, key=lambda finding: finding.severity != "error")
