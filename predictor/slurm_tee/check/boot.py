"""Boots a guest without Slurm, by making the calls that the plugin makes for a job."""

import configparser
import fcntl
import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from slurm_tee import paths
from slurm_tee.check.stamps import stamp_of
from slurm_tee.check.subject import Findings, Subject, error, warning
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.errors import UserError

# A federation's job 0, which Slurm never gives out. See job_is_trial in prolog-epilog/common.
TRIAL_JOB = 63 << 26
_BATCH_STEP = 0xFFFFFFFB
_TASK_MIB = 512
# Two, because SEV-ES starts every CPU but the first in a way of its own.
_CPUS = 2
_TASK_SECONDS = 60
# The shell comes from the host, so this tries the file share too.
_TASK = 'echo "Linux $(uname -r), $(nproc) CPUs"'


class Boot(NamedTuple):
    partition: str
    protection: str
    seconds: float
    guest: str = ""  # what the task printed
    encrypted: bool = False  # as the agent read it from the guest's kernel
    failure: str = ""


def _node(verb: str, partition: str, **arguments: object) -> str:
    argv = [f"{paths.LIBEXEC_DIR}/node", verb, *(f"{k}={v}" for k, v in arguments.items())]
    env = {"SLURM_JOB_ID": str(TRIAL_JOB), "SLURM_JOB_PARTITION": partition}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(done.stderr.strip() or f"node {verb} ended with status {done.returncode}")
    return done.stdout


def _run_task(subject: Subject, partition: str, user: pwd.struct_passwd) -> str:
    guest, stamp = subject.site.guest, stamp_of(Path(paths.LIBEXEC_DIR, "node"))
    memory = guest["memory_base"] + _TASK_MIB * (100 + guest["memory_percent"]) // 100
    _node("prolog", partition)
    _node("start", partition, uid=user.pw_uid, gid=user.pw_gid, groups="", memory_mib=memory)
    verdict = _node(
        "admit",
        partition,
        protocol=stamp and stamp.protocol,
        step=_BATCH_STEP,
        SLURM_JOB_PARTITION=partition,
    )
    fields = [field.partition("=")[::2] for field in verdict.split("\0")]
    prefix = [value for name, value in fields if name == "prefix"]
    if not prefix:
        raise UserError(
            dict(fields).get("refusal") or "the node would run the task outside a guest"
        )
    done = subprocess.run(
        [*prefix, "/bin/sh", "-c", _TASK],
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=[],
        cwd="/",
        env={"PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=guest["boot_timeout"] + _TASK_SECONDS,
    )
    if done.returncode:
        raise UserError(done.stderr.strip() or f"the task ended with status {done.returncode}")
    return done.stdout.strip()


def _boot(subject: Subject, partition: str, user: pwd.struct_passwd) -> Boot:
    protection = subject.site.partitions[partition]["protection"]
    start = time.monotonic()
    try:
        guest = _run_task(subject, partition, user)
        facts = configparser.ConfigParser()
        facts.read(Path(paths.RUN_DIR, f"job-{TRIAL_JOB}", "facts"))
        encrypted = facts.get("guest", "encrypted", fallback="") == "1"
        return Boot(partition, protection, time.monotonic() - start, guest, encrypted)
    except (UserError, subprocess.TimeoutExpired) as cause:
        failure = str(cause).removeprefix("tee: ")
        return Boot(partition, protection, time.monotonic() - start, failure=failure)
    finally:
        _node("epilog", partition)


def boots(subject: Subject, user: str) -> list[Boot]:
    """One for each generation of SEV in this node's partitions, or else in the site's."""
    rows = subject.partitions or subject.site.partitions
    partitions = {
        row["protection"]: name
        for name, row in rows.items()
        if PROTECTIONS[row["protection"]].kind == "sev"
    }
    if not partitions:
        raise UserError(f"--boot needs an SEV partition, and {subject.node} is in none")
    if os.geteuid() != 0:
        raise UserError("--boot needs root, as a job's prolog does")
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise UserError(f"there is no user {user}; name one with --user") from None
    # The guest outlives this process unless its epilog runs.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CPUS])
    with open(f"{paths.LIBEXEC_DIR}/node", "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return [_boot(subject, partition, account) for partition in partitions.values()]


def check(subject: Subject, boot: Boot) -> Findings:
    if boot.failure:
        yield error(
            "boot-failed",
            f"no task ran under {boot.protection}: {boot.failure}",
            "mend the other errors first; if only this one is left, try launch_as_root in "
            "tee.conf, and report this output",
        )
    elif not boot.encrypted:
        yield (warning if subject.site.cluster["emulation"] else error)(
            "boot-unencrypted",
            f"the guest of partition {boot.partition} ran without memory encryption",
            "turn emulation off, and use this release's guest image",
        )
