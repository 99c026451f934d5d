"""Say where a job would go, and why not elsewhere.

Takes the options of sbatch, with or without a script, and submits nothing. The answer comes from
the submit filter itself, through `sbatch --test-only`.
"""

import argparse
import os
import re
import subprocess
import sys

from slurm_tee.errors import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    # Every word is sbatch's to parse, so that none may count as an option here.
    parser.prefix_chars = "\0"
    parser.usage = "stee explain SBATCH-OPTIONS [SCRIPT]"
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.set_defaults(print_help=parser.print_help)


def run(args: argparse.Namespace) -> int:
    if args.words[:1] in (["-h"], ["--help"]):
        args.print_help()
        return 0
    # sbatch reads a script from its input when the words name none.
    done = subprocess.run(
        ["sbatch", "--test-only", *args.words],
        input="#!/bin/sh\n",
        env=os.environ | {"SLURM_TEE_EXPLAIN": "1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = re.findall(r"^(?:sbatch: )?(?:error: )?tee: (.*)", done.stderr, re.MULTILINE)
    if "explanation" not in lines:
        sys.stderr.write(done.stdout + done.stderr)
        if done.returncode == 0:
            raise UserError(
                "the submit filter gave no explanation; leave out --export-file, "
                "or ask whether the site's job_submit.lua calls the filter"
            )
        return 1
    lines = lines[lines.index("explanation") + 1 :]
    print("\n".join(lines))
    return int(any(line.startswith("refused: ") for line in lines))
