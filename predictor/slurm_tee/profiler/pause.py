"""Holds running threads still while their pages are counted.

With ptrace, since SIGSTOP would show: a shell would report the job as stopped, SIGCONT would undo
`scontrol suspend`, and a profiler that was killed would leave the job stopped for good.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from slurm_tee.profiler.libc import call

_DETACH, _SEIZE, _INTERRUPT = 17, 0x4206, 0x4207
_ANY_THREAD = 0x40000000  # __WALL
_PATIENCE = 0.25


class Pauser:
    def __init__(self, child: int | None = None) -> None:
        """`child` is a process whose exit status the caller will collect."""
        self._child = child
        self._seized: set[int] = set()
        self.refused = 0
        self.granted = 0

    @contextlib.contextmanager
    def holding(self, threads: Iterable[int]) -> Iterator[None]:
        try:
            for tid in threads:
                if call("ptrace", _SEIZE, tid, 0, 0) == 0:
                    self._seized.add(tid)
                    call("ptrace", _INTERRUPT, tid, 0, 0)
                    self.granted += 1
                else:
                    self.refused += 1
            # A thread that has just entered a long, uninterruptible call must not hold the others.
            deadline, waiting = time.monotonic() + _PATIENCE, list(self._seized)
            while (waiting := [t for t in waiting if self._stop_of(t) is None]) and (
                time.monotonic() < deadline
            ):
                time.sleep(2e-5)
            yield
        finally:
            self.release()

    @property
    def behind(self) -> bool:
        """Whether some thread has yet to stop, so that `release` must be called again soon."""
        return bool(self._seized)

    def release(self) -> None:
        for tid in list(self._seized):
            if (signal := self._stop_of(tid)) is not None:
                call("ptrace", _DETACH, tid, 0, signal)
                self._seized.discard(tid)

    def _stop_of(self, tid: int) -> int | None:
        """The signal to hand back, or 0, once the thread has stopped or gone."""
        try:
            event = os.waitid(os.P_PID, tid, os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_THREAD)
            if event is None:
                return None
            if event.si_code == os.CLD_TRAPPED:
                return 0 if event.si_status >> 8 else event.si_status
            if tid != self._child:
                os.waitpid(tid, os.WNOHANG | _ANY_THREAD)  # only then does its parent hear of it
        except ChildProcessError:
            pass
        return 0
