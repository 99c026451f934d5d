"""The lab's daemons. Each is a row here, and logs to a file of its name."""

import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labkit import linux
from labkit.layout import NODES, RUN_DIR, LabError, Layout
from labkit.sandbox import Argv, Sandbox, identity, wait_for

_NODE = f'hostname "$0" && mount --bind "$1" {RUN_DIR} && exec slurmd -D -N "$0"'
_DETACH = 'echo $$ >"$0" && exec "$@" >&2'


@dataclass(frozen=True)
class Daemon:
    name: str
    argv: Argv
    user: str = "root"
    port: int | None = None


def munged(lab: Layout) -> Daemon:
    files = [f"--{name}-file={lab.live}/munge/{name}" for name in ("key", "pid", "seed")]
    return Daemon("munged", ["munged", "--foreground", *files])


def _slurmd(lab: Layout, node: str) -> Daemon:
    argv: Argv = ["unshare", "--mount", "--uts", "sh", "-c", _NODE, node, lab.run_dir(node)]
    return Daemon(node, argv, port=6821 + NODES.index(node))


def cluster(lab: Layout) -> dict[str, Daemon]:
    """The daemons that load this project's code, and so restart when it changes."""
    daemons = [
        Daemon("slurmctld", ["slurmctld", "-D"], port=6817),
        *(_slurmd(lab, node) for node in NODES),
        Daemon("serve", [lab.stee, "serve"], user="slurm", port=6828),
        # One for all nodes, since they share a spool.
        Daemon("forward", [lab.stee, "forward"]),
    ]
    return {daemon.name: daemon for daemon in daemons}


def process(sandbox: Sandbox, name: str) -> Path | None:
    """The daemon's folder in the lab's /proc, if it is running."""
    with suppress(FileNotFoundError, ValueError):
        folder = sandbox.path(f"/proc/{int((sandbox.layout.pids / name).read_text())}")
        if identity(folder):
            return folder
    return None


def start(sandbox: Sandbox, daemon: Daemon) -> None:
    if process(sandbox, daemon.name):
        return
    pid_file = sandbox.layout.pids / daemon.name
    pid_file.write_text("")
    become = ["setpriv", f"--reuid={daemon.user}", f"--regid={daemon.user}", "--init-groups"]
    with (sandbox.layout.logs / f"{daemon.name}.log").open("a") as log:
        sandbox.spawn(
            ["setsid", "--fork", "sh", "-c", _DETACH, pid_file, *become, *daemon.argv],
            user="root",
            env=sandbox.environment(daemon.user),
            cwd="/",
            service=daemon.name,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ).wait()
    wait_for(pid_file.read_text, f"{daemon.name} to start")


def require(sandbox: Sandbox, name: str) -> Path:
    if folder := process(sandbox, name):
        return folder
    log = sandbox.layout.logs / f"{name}.log"
    last = log.read_text(errors="replace").splitlines()[-15:]
    raise LabError("\n".join([f"{name} is not running; {log} ends:", *last]))


def stop(sandbox: Sandbox, *names: str, how: signal.Signals = signal.SIGTERM) -> None:
    for name in names:
        if folder := process(sandbox, name):
            with suppress(FileNotFoundError, ProcessLookupError):
                linux.send_signal(folder, how)
    wait_for(lambda: not any(process(sandbox, n) for n in names), f"{', '.join(names)} to stop")
    for name in names:
        (sandbox.layout.pids / name).unlink(missing_ok=True)
