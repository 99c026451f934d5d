"""Where the installation keeps things. The launcher from `make install` sets its own."""

import os
from pathlib import Path

CONF_DIR = "/etc/slurm-tee"
RUN_DIR = "/run/slurm-tee"
STATE_DIR = "/var/lib/slurm-tee"
LIB_DIR = "/usr/lib/slurm-tee"
LIBEXEC_DIR = "/usr/libexec/slurm-tee"
DATA_DIR = "/usr/share/slurm-tee"
SLURM_PREFIX = "/usr"


def present(path: Path) -> bool:
    """For where absence means a default. Path.exists also denies what it may not look at."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def service_dir() -> Path:
    """The service's own folder: the installation's, or the user's where there is none."""
    installed = Path(STATE_DIR, "service")
    if installed.exists() or os.geteuid() == 0:
        return installed
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "slurm-tee")
