"""Predict how much slower a job runs under a protection.

Needs neither Slurm nor the service. The more features are given, the narrower the interval.
"""

import argparse
import json
from pathlib import Path

from slurm_tee.model.inputs import INPUTS, REQUIRED, features


def configure(parser: argparse.ArgumentParser) -> None:
    for name, entry in INPUTS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(
            flag, metavar=entry.metavar, required=name in REQUIRED, help=entry.about
        )
    parser.add_argument(
        "--model",
        default="site",
        metavar="site|prior|paper|FILE",
        help="the site's model, which is the prior until it has learnt (the default); the shipped "
        "prior; the paper's regression; or a file from `stee model fit`",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from slurm_tee.model import site
    from slurm_tee.model.paper import Paper
    from slurm_tee.model.predictor import Model
    from slurm_tee.model.wording import describe

    platform, job = features(vars(args))
    platform = site.completed(platform, site.epc_sizes())
    choice = args.model.lower()
    if choice in ("prior", "paper"):
        model = Model.prior()
    else:
        model = Model.load(None if choice == "site" else Path(args.model))
    prediction = model.predict(platform, job)
    if choice == "paper":
        prediction = Paper().revise(prediction, platform, job)
    if args.json:
        print(json.dumps(prediction.as_json(job.native_seconds)))
    else:
        print(describe(platform, prediction, job.native_seconds))
    return 0
