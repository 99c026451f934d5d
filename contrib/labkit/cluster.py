"""Starts, updates and stops a lab."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from labkit import daemons, install, site
from labkit.layout import LabError, Layout
from labkit.sandbox import Sandbox, wait_for


@contextmanager
def _locked(lab: Layout) -> Iterator[None]:
    umask = os.umask(0o022)
    try:
        lab.root.mkdir(parents=True, exist_ok=True)
        with (lab.root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        os.umask(umask)


def _start(sandbox: Sandbox, *group: daemons.Daemon) -> None:
    """Also waits until they listen: Slurm's clients sleep for a second if they come too early."""

    def listens(daemon: daemons.Daemon) -> bool:
        sockets = daemons.require(sandbox, daemon.name).parent / "1/net/tcp"
        return not daemon.port or f":{daemon.port:04X} 00000000:0000 0A" in sockets.read_text()

    for daemon in group:
        daemons.start(sandbox, daemon)
    for daemon in group:
        wait_for(partial(listens, daemon), f"{daemon.name} to listen")


def _registered(sandbox: Sandbox) -> bool:
    states = sandbox.output(["sinfo", "--noheader", "--Node", "--format=%T"])
    return "unknown" not in states and "*" not in states


def start_daemons(sandbox: Sandbox) -> None:
    """Starts those that are not running, and waits until the cluster takes jobs."""
    daemons.start(sandbox, daemons.munged(sandbox.layout))
    socket = sandbox.path("/run/munge/munge.socket.2")
    wait_for(lambda: daemons.require(sandbox, "munged") and socket.exists(), "munged")
    rows = daemons.cluster(sandbox.layout)
    _start(sandbox, rows.pop("slurmctld"))
    forward = rows.pop("forward")
    _start(sandbox, *rows.values())
    _start(sandbox, forward)
    wait_for(lambda: _registered(sandbox), "the nodes to register")


def restart_daemons(sandbox: Sandbox, *names: str) -> None:
    """Restarts the named ones, or all that load this project's code. Running jobs go on."""
    daemons.stop(sandbox, *(names or daemons.cluster(sandbox.layout)))
    start_daemons(sandbox)


def up(lab: Layout) -> Sandbox:
    sandbox = Sandbox(lab)
    with _locked(lab):
        fresh = not sandbox.running
        if fresh:
            sandbox.stop()
            site.create(lab)
        changed = install.install(lab)
        try:
            if fresh:
                sandbox.start()
            sandbox.output([lab.stee, "config", "apply"])
            if changed:
                restart_daemons(sandbox)
            else:
                start_daemons(sandbox)
        except (LabError, OSError, KeyboardInterrupt):
            if fresh:
                sandbox.stop()
            raise
    return sandbox


def down(lab: Layout) -> None:
    if lab.root.exists():
        with _locked(lab):
            Sandbox(lab).stop()
