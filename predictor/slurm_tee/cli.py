"""The stee command: finds the subcommand, and loads no other."""

import argparse
import importlib
import os
import sys

from slurm_tee import __version__, commands
from slurm_tee.errors import UserError


def _command_names() -> list[str]:
    files = os.listdir(commands.__path__[0])
    return sorted(f.removesuffix(".py") for f in files if f.endswith(".py") and f[0] != "_")


def parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """For the command that is wanted, or for all if it is none of them."""
    parser = argparse.ArgumentParser(prog="stee", description="Confidential computing for Slurm.")
    parser.add_argument("--version", action="version", version=f"stee {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    names = _command_names()
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        about = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=about.partition("\n")[0], description=about)
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = parser(argv[0] if argv else None).parse_args(argv)
    try:
        return int(args.run(args))
    except (UserError, OSError) as error:
        print(f"stee: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        remedy = "install slurm-tee-predictor, or see Python packages in administration.md"
        print(f"stee: this needs the Python library {error.name}; {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
