"""Diagnose this machine, and give the remedy for each finding.

It checks what the machine is for: a login node, the controller, or a node of a TEE partition.
The exit status is 1 if there is an error. The output can go into a bug report as it is.
"""

import argparse
import json
from typing import TYPE_CHECKING

from slurm_tee import __version__
from slurm_tee.config import slurm_conf
from slurm_tee.config.protections import PROTECTIONS

if TYPE_CHECKING:
    from slurm_tee.check.boot import Boot
    from slurm_tee.check.subject import Finding, Subject


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--boot",
        action="store_true",
        help="also start a guest as a job would, and ask it whether its memory is encrypted",
    )
    parser.add_argument(
        "--user", default="nobody", metavar="NAME", help="whose guest it is (default: %(default)s)"
    )
    parser.add_argument(
        "--protection",
        type=str.lower,
        choices=[name for name in PROTECTIONS if name != "none"],
        help="check the hardware for this, whatever tee.conf says",
    )
    parser.add_argument("--strict", action="store_true", help="count warnings as errors")
    parser.add_argument(
        "--drain",
        action="store_true",
        help="drain a TEE node that has an error, and undo that once it has none",
    )
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--quiet", action="store_true", help="print only errors, one to a line")
    style.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--node", metavar="NAME", help="this machine's name in slurm.conf")
    parser.add_argument("--slurm-conf", metavar="FILE", help=slurm_conf.default_help())


def _facts(subject: "Subject") -> dict[str, str]:
    from slurm_tee.config.machine import dotted, slurm_release, version_in

    machine, slurm = subject.machine, subject.machine.slurm_version
    partitions = [f"{name} ({row['protection']})" for name, row in subject.partitions.items()]
    facts = {"slurm-tee": __version__, "node": subject.node}
    facts["TEE partitions"] = ", ".join(partitions) or "none"
    facts |= machine.summary()
    facts["Slurm"] = f"{slurm_release(slurm)}.{dotted(slurm[2:])}" if slurm else "not found"
    if subject.protections("sev"):
        qemu = version_in(machine.output(machine.path(subject.site.guest["qemu"]), "--version"))
        for name, version in [("libvirt", machine.libvirt_version), ("QEMU", qemu)]:
            facts[name] = dotted(version) if version else "not found"
    return facts


def _print_report(facts: dict[str, str], boots: "list[Boot]", found: "list[Finding]") -> None:
    for boot in (boot for boot in boots if not boot.failure):
        state = "is active" if boot.encrypted else "is NOT active"
        facts[f"{boot.protection} guest"] = (
            f"{boot.guest}; ran a task after {boot.seconds:.1f} s; memory encryption {state}"
        )
    width = max(map(len, facts)) + 2
    print(*(f"{name + ':':{width}}{value}" for name, value in facts.items()), "", sep="\n")
    for finding in found:
        print(f"{finding.severity}: {finding.name}: {finding.text}\n  remedy: {finding.remedy}")
    severities = [finding.severity for finding in found]
    print(f"errors: {severities.count('error')}, warnings: {severities.count('warning')}")


def run(args: argparse.Namespace) -> int:
    from slurm_tee import check
    from slurm_tee.check import boot, health
    from slurm_tee.check.subject import Subject
    from slurm_tee.config.machine import Machine
    from slurm_tee.config.slurm_setup import SlurmSetup
    from slurm_tee.errors import UserError

    try:
        slurm = SlurmSetup(args.slurm_conf or slurm_conf.default_file())
    except OSError as cause:
        raise UserError(f"can't read slurm.conf: {cause}; name it with --slurm-conf") from None
    subject = Subject(Machine(), slurm, args.node or slurm.own_name(), args.protection)
    found = check.findings(subject)
    boots = boot.boots(subject, args.user) if args.boot else []
    found += [finding for each in boots for finding in boot.check(subject, each)]
    errors = [finding for finding in found if args.strict or finding.severity == "error"]
    if args.quiet:
        for finding in errors:
            print(f"{finding.name}: {' '.join(finding.text.split())}; {finding.remedy}")
    elif args.json:
        report = {
            "facts": _facts(subject),
            "boots": [each._asdict() for each in boots],
            "findings": [finding._asdict() for finding in found],
        }
        print(json.dumps(report, indent=2))
    else:
        _print_report(_facts(subject), boots, found)
    if args.drain:
        health.update_state(subject, errors)
    return int(bool(errors))
