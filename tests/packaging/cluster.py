"""A clean Debian 13 with its own systemd and Slurm, on one machine, in namespaces."""

import fcntl
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from labkit import cgroups
from labkit.layout import CACHE, default_name
from labkit.sandbox import wait_for

HERE = Path(__file__).parent
PACKAGES = "ca-certificates,iproute2,munge,slurm-client,slurmctld,slurmd,systemd"
ENV = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}
OPTIONS = [
    "--dpkgopt=force-unsafe-io",
    "--aptopt=APT::Install-Recommends false",
]


def clean_root():
    """Made once. Nothing of slurm-tee's is ever written to it."""
    root = CACHE / "clean-slurm"
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            partial = root.with_suffix(".partial")
            subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)
            # The sources and the way to them are this machine's.
            query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
            archive = subprocess.check_output(query, text=True).split()[0]
            proxies = subprocess.check_output(["apt-config", "dump", "Acquire::http"], text=True)
            argv = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={PACKAGES}", *OPTIONS]
            argv += [f"--aptopt={line}" for line in proxies.splitlines()]
            subprocess.run(["unshare", "--mount", *argv, "trixie", partial, archive], check=True)
            partial.rename(root)
    return root


class Cluster:
    def __init__(self, pid):
        self.pid = pid

    def path(self, name):
        return Path(f"/proc/{self.pid}/root{name}")

    def run(self, script, *, user="root", check=True):
        """Only apt is let out of the cluster's own network."""
        spaces = ["--mount", "--uts", "--ipc", "--pid", "--cgroup"]
        spaces += [] if "apt-get" in script else ["--net"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        shell = ["env", "--chdir=/shared", "bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(
            ["nsenter", f"--target={self.pid}", *spaces, *become, *shell],
            env=ENV,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            umask=0o022,
        )
        assert not check or done.returncode == 0, f"{script}\n{done.stdout}\n{self.journal()}"
        return done

    def journal(self):
        return self.run("journalctl --no-pager --lines=60", check=False).stdout


def _remove(parents):
    with suppress(OSError):
        for parent in parents:
            cgroups.thaw(parent)
            cgroups.remove(parent)
    return not any(parent.exists() for parent in parents)


@contextmanager
def running(root, folder):
    parents = cgroups.plan(f"{default_name()}-clean-{os.getpid()}")
    for parent in parents:
        cgroups.create(parent)
    shutil.copytree(HERE / "site", folder / "upper")
    controllers = [h.controllers for h in cgroups.hierarchies() if h.controllers]
    spaces = ["--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child"]
    with (folder / "log").open("w") as log:
        outer = subprocess.Popen(
            ["unshare", *spaces, HERE / "boot", root, folder, *controllers],
            env=ENV | {"container": "other"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: [cgroups.join(parent) for parent in parents],
            start_new_session=True,
            umask=0o022,
        )

    def booted():
        assert outer.poll() is None, (folder / "log").read_text()
        pid = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
        started = pid and Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
        return started and os.path.exists(f"/proc/{pid}/root/run/systemd/private") and pid

    try:
        cluster = Cluster(wait_for(booted, "systemd"))
        cluster.run("systemctl is-system-running --wait", check=False)
        yield cluster
    finally:
        outer.send_signal(signal.SIGKILL)
        outer.wait()
        wait_for(lambda: _remove(parents), "the cluster's processes to end")
