"""Check tee.conf, or put it into force.

The nodes and the controller read only what `apply` last wrote, so a broken edit changes nothing.
"""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path

from slurm_tee import paths
from slurm_tee.config import Site, applied, slurm_conf
from slurm_tee.config.parse import parse
from slurm_tee.errors import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, about in [
        ("check", "name every mistake, and change nothing"),
        ("apply", "check, then write the files that the nodes and the controller read"),
    ]:
        action = actions.add_parser(name, help=about, description=about)
        action.add_argument(
            "file", nargs="?", default=f"{paths.CONF_DIR}/tee.conf", help="default: %(default)s"
        )
        action.add_argument(
            "--slurm-conf",
            metavar="FILE",
            default=slurm_conf.default_file(),
            help="default: %(default)s",
        )


def _note(text: str) -> None:
    print(f"stee: {text}", file=sys.stderr)


def _keep_protected(site: Site, before: Site, existing: Collection[str] | None, file: str) -> None:
    """A file that was cut short is still valid, and would make its lost partitions plain."""
    for name, partition in before.partitions.items():
        dropped = name not in site.partitions and (existing is None or name in existing)
        if dropped and partition["protection"] != "none":
            raise UserError(
                f"{file} no longer has [partition {name}], so its jobs would lose "
                f"{partition['protection']}; if you mean that, list it with protection = none"
            )
    for kind in ("account", "qos"):
        for name, row in before.named(kind).items():
            if name not in site.named(kind) and row["minimum"] != "none":
                raise UserError(
                    f"{file} no longer has [{kind} {name}], so its jobs would lose their minimum; "
                    "if you mean that, list it with minimum = none"
                )


def run(args: argparse.Namespace) -> int:
    text = Path(args.file).read_text(encoding="utf-8-sig", errors="surrogateescape")
    try:
        before = applied.load_applied()
    except UserError:
        before = Site()
    existing: list[str] | None
    try:
        existing, memory = slurm_conf.read(args.slurm_conf)
    except OSError as error:
        existing, memory = None, before.memory
        _note(f"not checked against Slurm's partitions: {error}; name its file with --slurm-conf")
    site = parse(text, args.file, existing)
    site.memory = memory
    _keep_protected(site, before, existing, args.file)
    if site.cluster["emulation"]:
        _note("emulation is on: jobs in TEE partitions are NOT PROTECTED")
    if args.action == "apply":
        applied.write_applied(site)
    summary = ", ".join(f"{name} ({row['protection']})" for name, row in site.partitions.items())
    state = "applied" if args.action == "apply" else "valid"
    print(f"{args.file} is {state}; partitions: {summary or 'none'}")
    return 0
