"""Runs a command under the sampler."""

import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from slurm_tee.errors import UserError
from slurm_tee.profiler import syscalls
from slurm_tee.profiler.libc import call, pidfd_open
from slurm_tee.profiler.processes import Proc
from slurm_tee.profiler.sampler import Sampler

_SET_CHILD_SUBREAPER, _SET_THP_DISABLE = 36, 41
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)  # which reach the command without our help


class Profile(NamedTuple):
    exit_status: int
    native_seconds: float  # with the overhead taken off
    overhead_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    threads: int
    syscalls: int | None
    page_loads: dict[int, int] | None  # by EPC size in bytes


def _reap_orphans(child: int) -> None:
    peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
    while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != child:
        if ended.si_code == os.CLD_TRAPPED:
            return
        os.waitpid(ended.si_pid, 0)


def profile(
    command: Sequence[str], epc_bytes: Sequence[int], overhead: float, stdout: int | None = None
) -> Profile:
    """Changes this process for good: it adopts orphans, and its children get no huge pages."""
    proc = Proc()
    sampler = Sampler(lambda: proc.descendants(os.getpid()), epc_bytes, overhead, proc)
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # An EPC holds small pages, and one mark on a huge page would stand for 512 of them.
    call("prctl", _SET_THP_DISABLE, 1, 0, 0, 0)
    counter = syscalls.open_counter()
    caught: list[int] = []
    for number in (*_PASSED_ON, *_FROM_TERMINAL):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: caught.append(number))
    began = time.monotonic()
    try:
        child = subprocess.Popen(command, stdout=stdout, close_fds=False)
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}") from None
    own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ended = pidfd_open(child.pid)

    def wait(seconds: float) -> bool:
        while caught:
            if (number := caught.pop(0)) in _PASSED_ON:
                os.kill(child.pid, number)
        _reap_orphans(child.pid)
        return not select.select([ended], [], [], seconds)[0]

    sampler.watch(wait, child.pid)
    elapsed, status = time.monotonic() - began, child.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    # This catches a peak between two looks, but a child starts out with our own figure.
    largest = usage.ru_maxrss * 1024 if usage.ru_maxrss > 1.1 * own_peak else 0
    return Profile(
        128 - status if status < 0 else status,
        max(elapsed - sampler.overhead_seconds, 1e-3),
        sampler.overhead_seconds,
        max(usage.ru_utime + usage.ru_stime, sampler.cpu_seconds) - sampler.marking_seconds,
        max(sampler.peak_bytes, largest),
        max(sampler.peak_threads, 1),
        None if counter is None else syscalls.read_counter(counter),
        sampler.page_loads,
    )
