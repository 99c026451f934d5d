"""tee.conf: its keys, its checks, and the files that `stee config apply` makes from it."""

from slurm_tee.config.applied import load_applied
from slurm_tee.config.site import Site

__all__ = ["Site", "load_applied"]
