"""Propose a configuration for this node, check tee.conf, or put it into force.

Without an action it detects. The nodes and the controller read only what `apply` last wrote, so a
broken edit changes nothing.
"""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path

from slurm_tee import paths
from slurm_tee.config import Site, applied, slurm_conf, values
from slurm_tee.config.parse import parse, parse_file
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.errors import UserError
from slurm_tee.paths import present


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def add(name: str, about: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=about, description=about)
        action.add_argument("--slurm-conf", metavar="FILE", help=slurm_conf.default_help())
        return action

    detect = add("detect", "print the lines that this node's TEE needs in each file")
    detect.add_argument("--patch", action="store_true", help="print them for `patch -d / -p1`")
    detect.add_argument("--node", metavar="NAME", help="this machine's name in slurm.conf")
    detect.add_argument(
        "--partition", type=values.name, metavar="NAME", help="default: a new one, amd or intel"
    )
    detect.add_argument(
        "--protection",
        type=str.lower,
        choices=[name for name in PROTECTIONS if name != "none"],
        help="default: the strongest that is turned on",
    )
    detect.add_argument(
        "--emulate",
        action="store_true",
        help="set up a trial without the hardware; its jobs are not protected",
    )
    parser.set_defaults(**vars(detect.parse_args([])))
    for name, about in [
        ("check", "name every mistake, and change nothing"),
        ("apply", "check, then write the files that the nodes and the controller read"),
    ]:
        add(name, about).add_argument(
            "file", nargs="?", default=f"{paths.CONF_DIR}/tee.conf", help="default: %(default)s"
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


def _detect(args: argparse.Namespace) -> int:
    from slurm_tee.config import detect
    from slurm_tee.config.machine import Machine
    from slurm_tee.config.slurm_setup import SlurmSetup

    machine = Machine()
    print(*(f"# {name}: {value}" for name, value in machine.summary().items()), sep="\n")
    offer = detect.offer_of(machine, args.protection, args.emulate)
    slurm = SlurmSetup(args.slurm_conf)
    file = Path(paths.CONF_DIR, "tee.conf")
    site = parse_file(file, slurm.partitions) if present(file) else parse("", str(file))
    edits = detect.propose(
        machine, slurm, site, args.node or slurm.own_name(), offer, args.partition
    )
    changes = edits.as_patch() if args.patch else edits.as_lines()
    sys.stdout.flush()
    sys.stdout.buffer.write(changes.encode(errors="surrogateescape"))
    if not changes:
        _note("the files have these lines already")
    for task in edits.by_hand:
        _note(f"by hand: {task}")
    return 0


def run(args: argparse.Namespace) -> int:
    args.slurm_conf = args.slurm_conf or slurm_conf.default_file()
    if args.action in (None, "detect"):
        return _detect(args)
    try:
        before = applied.load_applied()
    except UserError:
        before = applied.load_enforced()
    existing: list[str] | None
    try:
        existing, memory = slurm_conf.read(args.slurm_conf)
    except OSError as error:
        existing, memory = None, before.memory
        _note(f"not checked against Slurm's partitions: {error}; name its file with --slurm-conf")
    site = parse_file(args.file, existing)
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
