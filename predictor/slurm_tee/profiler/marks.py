"""What it costs this processor to mark a page as used. Machines differ by a factor of four."""

import contextlib
import functools
import mmap
import os
import time
from statistics import median
from typing import NamedTuple

from slurm_tee.profiler.processes import PAGE, Proc

# More pages than a TLB holds, since a page that is still in it is not marked again.
_BYTES = 32 << 20
_TURNS = 5


class Marking(NamedTuple):
    seconds: float  # for each page
    least_work: float  # the share of a bare sweep's time that is not marks; no program has less

    def work(self, seconds: float, pages: float = 1) -> float:
        """The time that an unwatched run would take for the same pages."""
        return max(seconds - self.seconds * pages, self.least_work * seconds)


@functools.cache
def measure() -> Marking:
    """Reads through some memory, with its marks cleared and with them set."""

    def sweep() -> float:
        start = time.thread_time()
        memory.find(b"\1", 0)
        return (time.thread_time() - start) * PAGE / _BYTES

    with mmap.mmap(-1, _BYTES, flags=mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):  # from a kernel that has no huge pages
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[::PAGE] = bytes(_BYTES // PAGE)
        turns = []
        for _ in range(_TURNS):
            Proc().clear_referenced(os.getpid())
            turns.append((sweep(), sweep()))
    watched, plain = map(median, zip(*turns, strict=True))
    return Marking(max(0.0, watched - plain), min(1.0, plain / watched))
