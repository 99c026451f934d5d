"""Send this node's observations to the service, as jobs end.

Runs as root on each compute node. What can't be sent stays in the spool, and goes later.
"""

import argparse
import logging
import os
import time
from pathlib import Path

from slurm_tee import paths
from slurm_tee.errors import UserError

_POLL_SECONDS = 0.5
_CONTACT_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="send what is waiting, and exit")
    parser.add_argument(
        "--node",
        default=os.uname().nodename.partition(".")[0],
        help="this node's name in the metrics (default: its host name)",
    )


def run(args: argparse.Namespace) -> int:
    from slurm_tee.config import load_applied
    from slurm_tee.service.spool import Spool

    logging.basicConfig(format="stee: %(message)s", level=logging.INFO)
    spool = Spool(Path(paths.STATE_DIR, "spool"))
    pause = _POLL_SECONDS
    while True:
        try:
            site = load_applied()
            spool.forward(site.service, args.node, site.telemetry["spool_limit"])
        except (UserError, OSError) as error:
            if args.once:
                raise
            logging.warning("%s", error)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            continue
        if args.once:
            return 0
        pause = _POLL_SECONDS
        due = time.monotonic() + _CONTACT_SECONDS
        while time.monotonic() < due and not spool.waiting():
            time.sleep(_POLL_SECONDS)
