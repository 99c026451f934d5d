"""Seal jobs, so that a cluster can run them without seeing their script, data or results."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from slurm_tee_seal import commands
from slurm_tee_seal.errors import SealError
from slurm_tee_seal.home import default_path


def _date(text: str) -> datetime:
    if span := re.fullmatch(r"(\d{1,5}) ?([hd])", text.lower()):
        return datetime.now(UTC) + timedelta(hours=int(span[1]) * (24 if span[2] == "d" else 1))
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2027-03-01, 12h or 7d") from None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 999999999")
    return int(text)


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})-(\d{1,9})", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not FIRST-LAST")
    return int(match[1]), int(match[2])


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise argparse.ArgumentTypeError(f"{name!r} is not set; give NAME=VALUE")
    return name, value if equals else os.environ[name]


def _data_set(text: str) -> tuple[str, Path]:
    name, equals, folder = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FOLDER")
    return name, Path(folder)


def _add_pack(pack: argparse.ArgumentParser) -> None:
    add = pack.add_argument
    add("script", type=Path)
    add("arguments", nargs="*", help="the script's; put -- before any that start with a dash")
    add("--image", type=Path, required=True, help="made by `stee-seal image`")
    add("--system", type=Path, required=True, help="made by `stee image sealed`")
    add("--input", type=Path, action="append", default=[], help="a file or folder; repeatable")
    add(
        "--data",
        type=_data_set,
        action="append",
        default=[],
        metavar="NAME=FOLDER",
        help="made by `stee-seal data`; repeatable",
    )
    add(
        "--env",
        type=_variable,
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="a variable for the job; repeatable",
    )
    add("--recipient", help="the age or SSH public key that results go to (default: yours)")
    add("--expires", type=_date, default="7d", metavar="DATE", help="or 12h, say (default: 7d)")
    add("--runs", type=_count, help="how often it may start (default: once for each array index)")
    add("--nodes", type=_count, default=1, help="run the script on each of so many joined nodes")
    add("--array", type=_range, metavar="FIRST-LAST", help="the indexes that it may run with")
    add("--disk-scratch", action="store_true", help="keep files on sbatch's --tmp, not in memory")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stee-seal", description=__doc__)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], int], *shared: str) -> argparse.ArgumentParser:
        name = run.__name__.strip("_").replace("_", "-")
        sub = choices.add_parser(name, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        if "home" in shared:
            text = "your keys and records (default: $STEE_SEAL_HOME, or ~/.stee-seal)"
            sub.add_argument("--home", type=Path, default=default_path(), help=text)
        if "output" in shared:
            sub.add_argument("-o", "--output", type=Path, required=True, help="a new folder")
        if "test-root" in shared:
            text = "also accept this test authority's chain.pem; its guests are NOT PROTECTED"
            sub.add_argument("--test-root", type=Path, metavar="CHAIN", help=text)
        if "minimum-tcb" in shared:
            text = (
                "the oldest firmware to accept, such as genoa:snp=27,microcode=86; one per product"
            )
            sub.add_argument("--minimum-tcb", action="append", default=[], metavar="TCB", help=text)
        return sub

    add = command(commands.init, "home", "minimum-tcb").add_argument
    add("--broker", metavar="HOST:PORT", help="where compute nodes will reach your broker")
    add = command(commands.image, "output").add_argument
    add("source", help="a root folder, podman:IMAGE or docker:IMAGE")
    add = command(commands.data, "home", "output").add_argument
    add("folder", type=Path)
    add("--public", action="store_true", help="guard it against change, but don't encrypt it")
    _add_pack(command(commands.pack, "home", "output"))
    add = command(commands.broker, "home", "test-root").add_argument
    add("--listen", metavar="HOST:PORT", help="(default: the address that manifests name)")
    add = command(commands.open_, "home", "output", "test-root").add_argument
    add("results", type=Path, help="the folder slurm-JOBID.sealed")
    add("--bundle", type=Path, required=True, help="the bundle that they must be results of")
    add("--identity", type=Path, help="the recipient's age or SSH private key (default: yours)")
    add("--index", type=int, help="the array index that they must be of (default: the folder's)")
    command(commands.revoke, "home").add_argument("bundle", type=Path)
    add = command(commands.expect, "home").add_argument
    add("bundle", type=Path)
    add("--digest", required=True, help="the manifest's, as its owner told you")
    add("--system", type=Path, required=True, help="the system image that it names")
    add = command(commands.verify_report, "test-root", "minimum-tcb").add_argument
    add("report", type=Path)
    add("--cert", type=Path, required=True, help="the VCEK or VLEK, as DER or PEM")
    add("--chain", type=Path, required=True, help="AMD's ASK or ASVK, and ARK")
    add("--at", type=_date, default="0h", metavar="DATE", help="judge validity at this time")
    command(commands.test_authority).add_argument("folder", type=Path)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # So that a folder that is half made, perhaps of plaintext, is removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int = args.run(args)
        return status
    except (SealError, OSError) as error:
        print(f"stee-seal: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
