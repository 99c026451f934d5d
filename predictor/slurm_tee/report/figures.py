"""Figures that follow from an observation."""

from slurm_tee.observation import Guest


def numa_imbalance(guest: Guest | None) -> float | None:
    """How far the fullest node is above an even share. Only interleaving aims to be even."""
    if not guest or guest.numa_policy != "interleave" or not guest.numa_bytes:
        return None
    sizes = guest.numa_bytes.value.values()
    return max(sizes) * len(sizes) / sum(sizes) - 1 if sum(sizes) else None
