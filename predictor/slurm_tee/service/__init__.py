"""The predictor service: spool to store, store to reports, metrics and predictions."""

import os
from pathlib import Path

from slurm_tee import paths


def state_dir() -> Path:
    """The service's own folder: the installation's, or the user's where there is none."""
    installed = Path(paths.STATE_DIR, "service")
    if installed.exists() or os.geteuid() == 0:
        return installed
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "slurm-tee")
