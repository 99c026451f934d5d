"""What each protection offers, and the levels that every site has."""

from typing import NamedTuple


class Protection(NamedTuple):
    kind: str  # "native", or the kind of TEE that runs the job
    tee: tuple[str, ...]  # the values of --tee that it satisfies, besides auto
    level: str  # the highest built-in level that it serves


PROTECTIONS = {
    "none": Protection("native", ("none",), "none"),
    "sme": Protection("native", ("none",), "low"),
    "sev": Protection("sev", ("sev",), "medium"),
    "sev-es": Protection("sev", ("sev", "sev-es"), "medium"),
    "sev-snp": Protection("sev", ("sev", "sev-es", "sev-snp"), "high"),
    "sgx": Protection("sgx", ("sgx",), "high"),
}

# What Slurm counts on a node of each kind: key slots, and MiB of EPC.
GRES = {"sev": "tee_asid", "sgx": "tee_epc"}
# Far above what any machine has.
MAX_EPC_MIB = 1 << 24

# Lowest first. No partition serves `restricted` by itself: that takes a sealed job.
LEVELS = ("none", "low", "medium", "high", "restricted")
SEALABLE = "sev-snp"


def serving(level: str) -> list[str]:
    """The protections that serve a built-in level."""
    rank = LEVELS.index(level)
    return [name for name, row in PROTECTIONS.items() if LEVELS.index(row.level) >= rank]
