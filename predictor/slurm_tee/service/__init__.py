"""The predictor service: spool to store, store to reports, metrics and predictions."""

from slurm_tee.config import applied
from slurm_tee.config.keys import keys
from slurm_tee.config.site import Section
from slurm_tee.paths import present


def site_settings() -> Section:
    """tee.conf's [service], or its defaults on a machine that belongs to no cluster."""
    if present(applied.folder()):
        return applied.load_applied().service
    return {key.name: key.default for key in keys() if key.section == "service"}
