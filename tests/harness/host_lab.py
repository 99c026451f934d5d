"""Runs inside the emulated host: a lab cut down for it, and ways to look at that lab's jobs."""

import json
import subprocess
import time
import traceback
from pathlib import Path

from harness.lab import Lab
from labkit import cluster, daemons, site
from labkit.sandbox import Sandbox, wait_for

NUMA_NODES = 4  # with one CPU each
REPORT = "report: "
PATIENCE = 900
_NODES = "plain1", "sev1"


def _edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def _has_printed(job, text):
    file = job.folder / f"slurm-{job.id}.out"
    return file.exists() and text in file.read_text()


class HostLab(Lab):
    """Has one plain node and one for SEV, each with all the CPUs, and no service."""

    def __init__(self, paths):
        super().__init__(Sandbox(paths))
        site.create(paths)
        slurm_conf = paths.slurm_etc / "slurm.conf"
        shape = f"CPUs={NUMA_NODES} Sockets={NUMA_NODES} CoresPerSocket=1"
        _edit(slurm_conf, "CPUs=2 Sockets=1 CoresPerSocket=2", shape)
        _edit(paths.conf_dir / "tee.conf", "[guest]", f"[guest]\nboot_timeout = {PATIENCE}")
        # QEMU 7.2 spoils the flags in a cmpxchg16b between two interrupts, and a guest as slow as
        # these gets little else.
        _edit(paths.data_dir / "templates/guest.xml", "<cmdline>", "<cmdline>clearcpuid=cx16 ")
        # As /run is. On this host's overlay, a file seems to be on another device than its folder.
        for node in _NODES:
            subprocess.run(
                ["mount", "-t", "tmpfs", "-omode=755", "run", paths.run_dir(node)], check=True
            )
        self.sandbox.start()
        self.output([paths.stee, "config", "apply"])
        daemons.start(self.sandbox, daemons.munged(paths))
        wait_for(self.sandbox.path("/run/munge/munge.socket.2").exists, "munged")
        self.start()

    def start(self):
        rows = daemons.cluster(self.paths)
        cluster._start(self.sandbox, rows["slurmctld"])
        cluster._start(self.sandbox, *(rows[node] for node in _NODES))

    def _spooled(self, job):
        for file in self.paths.state_dir.glob("spool/*.json"):
            observation = json.loads(file.read_text())
            if str(observation["job"]["id"]) == job.id:
                return observation
        return None

    def until(self, condition, what, job):
        """Waits while the job runs. Unlike Job's own waits, it starts no program to look."""
        wait_for(lambda: condition() or self._spooled(job), what, PATIENCE)
        assert condition(), f"{job} ended before {what}: {job.stderr}"

    def until_printed(self, job, text):
        self.until(lambda: _has_printed(job, text), f"it printed {text}", job)

    def ending(self, job):
        """Waits for the job's end, and returns all that it left."""
        observation = wait_for(lambda: self._spooled(job), f"{job}'s observation", PATIENCE)
        job.wait(PATIENCE)
        leaks = []
        try:
            self.assert_no_leaks(job, timeout=120)
        except AssertionError:
            leaks = self.leaks(job)
        facts = {name: getattr(job, name) for name in ("state", "exit_code", "stdout", "stderr")}
        return facts | {"id": job.id, "observation": observation, "leaks": leaks}

    def qemu(self):
        """The /proc folder of the one guest that KVM is running, and its folder of statistics."""
        for statistics in Path("/sys/kernel/debug/kvm").glob("*-*"):
            # libvirt's probes make machines too, with no CPU.
            if (statistics / "vcpu0").exists():
                return Path("/proc", statistics.name.partition("-")[0]), statistics
        return None


def report(check, lab):
    """Runs a check, and prints a line for the test run outside."""
    start = time.monotonic()
    try:
        outcome = {"seen": check(lab)}
    except Exception:
        logs = [log.read_text(errors="replace")[-2000:] for log in lab.paths.logs.glob("*.log")]
        outcome = {"error": "\n".join([traceback.format_exc(), *logs])}
        lab.run(["scancel", "--user=alice"])
    outcome |= {"check": check.__name__, "seconds": round(time.monotonic() - start)}
    print(REPORT + json.dumps(outcome))
