"""Show what protection a job had, what it cost, and what to change."""

import argparse
import contextlib
import re
import sys
import time

from slurm_tee.errors import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOBID", help="such as 4711, or 4711_3 in an array")
    parser.add_argument("--json", action="store_true", help="print every figure, as JSON")
    parser.add_argument(
        "--wait",
        type=int,
        default=0,
        metavar="SECONDS",
        help="wait up to this long for the job's record to arrive",
    )


def run(args: argparse.Namespace) -> int:
    from slurm_tee.config import load_applied
    from slurm_tee.service.client import Client, ServiceError

    # sbatch --parsable adds ";cluster", and sacct lists steps as "4711.batch".
    job = re.fullmatch(r"([0-9]{1,10}(?:_[0-9]{1,10})?)(?:[.;].*)?", args.job.strip())
    if not job:
        raise UserError(f"{args.job!r} is not a job id; give one such as 4711, or 4711_3")
    target = f"/v1/jobs/{job[1]}/report{'' if args.json else '.txt'}"
    deadline = time.monotonic() + args.wait
    with contextlib.closing(Client(load_applied().service)) as client:
        while True:
            try:
                sys.stdout.buffer.write(client.request("GET", target).rstrip() + b"\n")
                return 0
            except ServiceError as error:
                if error.status != 404 or time.monotonic() >= deadline:
                    raise
            time.sleep(0.25)
