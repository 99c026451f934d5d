"""The predictor service: spool to store, store to reports, metrics and predictions."""

import os
from pathlib import Path

from slurm_tee import paths
from slurm_tee.config import applied
from slurm_tee.config.keys import keys
from slurm_tee.config.site import Section


def state_dir() -> Path:
    """The service's own folder: the installation's, or the user's where there is none."""
    installed = Path(paths.STATE_DIR, "service")
    if installed.exists() or os.geteuid() == 0:
        return installed
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "slurm-tee")


def site_settings() -> Section:
    """tee.conf's [service], or its defaults on a machine that belongs to no cluster."""
    if applied.folder().exists():
        return applied.load_applied().service
    return {key.name: key.default for key in keys() if key.section == "service"}
