"""What Slurm knows of its partitions, nodes and queue."""

import functools
import logging
import os
from collections.abc import Callable

from slurm_tee.cluster import commands
from slurm_tee.cluster.snapshot import Snapshot
from slurm_tee.config import slurm_conf
from slurm_tee.errors import UserError

log = logging.getLogger(__name__)


@functools.cache
def _reader() -> Callable[[], Snapshot]:
    try:
        from slurm_tee.cluster import bindings
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError) or error.name != "pyslurm":
            log.warning("pyslurm doesn't load (%s); using Slurm's commands", error)
        return commands.read
    return bindings.read


def read() -> Snapshot:
    """Through pyslurm where it is installed, and otherwise through Slurm's commands."""
    # Without the file, Slurm's library searches DNS for a controller, and then ends the process.
    if not os.path.exists(file := slurm_conf.default_file()):
        raise UserError(f"{file} is missing, so the queue is unknown; name it in SLURM_CONF")
    return _reader()()
