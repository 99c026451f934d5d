"""A private, real Slurm cluster with this checkout installed and emulation on.

Each checkout has a lab of its own. Set SLURM_TEE_LAB to use another name.
"""

import argparse
import os
import signal
import sys

from labkit.layout import USERS, LabError, Layout, default_name
from labkit.sandbox import Sandbox

_PASSED_ON = ("SBATCH_", "SALLOC_", "SRUN_", "SLURM_TEE", "TERM")


def _run(lab: Layout, command: list[str], user: str) -> int:
    env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    env.pop("SLURM_TEE_LAB", None)
    child = Sandbox(lab).spawn(command, user=user, env=env)
    watched = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    while child.poll() is None:
        received = signal.sigwaitinfo(watched)
        # A signal from the terminal has reached the child already.
        if received.si_signo != signal.SIGCHLD and received.si_code <= 0:
            child.send_signal(received.si_signo)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="contrib/lab", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("up", help="start the lab, or update a running one")
    actions.add_parser("down", help="stop the lab and all its jobs")
    run = actions.add_parser("run", help="run a command in the lab's work folder")
    who = run.add_mutually_exclusive_group()
    who.add_argument("--user", choices=[user.name for user in USERS], default=USERS[0].name)
    who.add_argument("--root", dest="user", action="store_const", const="root")
    run.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if args.action == "run" and args.command in ([], ["--"]):
        run.error("name a command to run")
    return args


def main() -> int:
    args = _parse()
    try:
        lab = Layout(default_name())
        if args.action == "run":
            return _run(lab, args.command[args.command[0] == "--" :], args.user)
        from labkit import cluster

        if args.action == "up":
            cluster.up(lab)
            print(f"lab: up; work folder {lab.work}, logs in {lab.logs}", file=sys.stderr)
        else:
            cluster.down(lab)
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
