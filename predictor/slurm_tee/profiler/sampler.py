"""Watches a job's processes, and now and then follows their footprint from nothing to an EPC."""

import math
import random
import time
from collections.abc import Callable, Sequence

from slurm_tee.profiler import footprint, marks
from slurm_tee.profiler.footprint import Reading
from slurm_tee.profiler.pause import Pauser
from slurm_tee.profiler.processes import PAGE, Proc, cpu_seconds

# As an overhead: one curve after another. With no unwatched time to extend a rate over, the cost
# of a mark cancels out of the count.
CONTINUOUS = math.inf
# A run's first seconds are watched more closely, or a short one would have too few curves.
_EAGER_SECONDS = 2.0
_SHORTEST_TICK, _LONGEST_TICK = 0.005, 0.25


class Sampler:
    def __init__(
        self,
        members: Callable[[], list[int]],
        epc_bytes: Sequence[int],
        overhead: float,
        proc: Proc,
    ) -> None:
        self._members, self._overhead, self._proc = members, overhead, proc
        self._sizes = {size: max(1, size // PAGE) for size in sorted(epc_bytes)}
        self._pauser = Pauser()
        self._wait: Callable[[float], bool] = lambda _: False
        self._resident: dict[int, int] = {}
        self._cpu_of: dict[int, float] = {}
        self._threads = 1.0  # running at once, on average over the readings
        self._readings = 0
        self._rates = dict.fromkeys(self._sizes, 0.0)
        self._loads = dict.fromkeys(self._sizes, 0.0)
        self._settled = 0.0
        self._blind = False
        self._over = False
        self.cpu_seconds = 0.0
        self.marking_seconds = 0.0  # the part of that which watching caused
        self.overhead_seconds = 0.0  # by which the run is longer for being watched
        self.peak_bytes = 0
        self.peak_threads = 0

    @property
    def page_loads(self) -> dict[int, int] | None:
        """By EPC size. None if the kernel would not let the job be watched."""
        if self._blind or self._pauser.refused > self._pauser.granted:
            return None
        due = self.cpu_seconds - self.marking_seconds - self._settled
        return {size: round(n + self._rates[size] * due) for size, n in self._loads.items()}

    def watch(self, wait: Callable[[float], bool], child: int | None = None) -> None:
        """`wait` sleeps for up to so many seconds, and says whether the job goes on."""
        self._wait, self._pauser = wait, Pauser(child)
        began, due, cost = time.monotonic(), 0.0, 0.0

        def running_time() -> float:
            return time.monotonic() - began - self.overhead_seconds

        while not self._over:
            self._look()
            self.peak_threads = max(
                self.peak_threads, sum(len(self._proc.threads(pid)) for pid in self._resident)
            )
            if running_time() >= due:
                before = self.overhead_seconds
                if not self._sample():
                    due = running_time()
                elif self._overhead == CONTINUOUS:
                    continue
                else:
                    spent = self.overhead_seconds - before
                    cost = 0.8 * cost + 0.2 * spent if cost else spent
                    ease = min(1 / self._overhead, max(1.0, running_time() / _EAGER_SECONDS))
                    # The instants keep to their own jittered grid. Counted from a curve's end,
                    # they would fall after busy phases more often than in them.
                    while due <= running_time():
                        due += max(cost * ease, _SHORTEST_TICK) * random.uniform(0.5, 1.5)
            tick = min(_LONGEST_TICK, max(_SHORTEST_TICK, running_time() / 50))
            self._sleep(min(tick, due - running_time()) if due > running_time() else tick)
        self._look()

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._over and (left := deadline - time.monotonic()) > 0:
            self._over = not self._wait(min(left, _SHORTEST_TICK) if self._pauser.behind else left)
            self._pauser.release()

    def _look(self) -> None:
        self._resident = {pid: self._proc.resident_pages(pid) for pid in self._members()}
        self.peak_bytes = max(self.peak_bytes, sum(self._resident.values()) * PAGE)
        self._count_cpu()

    def _count_cpu(self) -> None:
        now = {pid: used for pid in self._resident if (used := cpu_seconds(pid)) is not None}
        self.cpu_seconds += sum(max(0, used - self._cpu_of.get(p, 0)) for p, used in now.items())
        self._cpu_of = now

    def _sample(self) -> bool:
        """Books the time so far at the old rates, and finds new ones. False if all fits."""
        work = self.cpu_seconds - self.marking_seconds
        for size, rate in self._rates.items():
            self._loads[size] += rate * (work - self._settled)
        self._settled = work
        resident = sum(self._resident.values())
        spilt = {size: pages for size, pages in self._sizes.items() if pages < resident}
        old, self._rates = self._rates, dict.fromkeys(self._sizes, 0.0)
        if not spilt:
            return False
        marking = marks.measure()
        curve = self._follow(list(spilt.values()))
        for size, pages in spilt.items():
            if self._over and curve[-1].pages < pages:
                self._rates[size] = min(old[size], pages / max(curve[-1].seconds, 1e-9))
            elif len(curve) > 1:
                self._rates[size] = footprint.loads_per_second(curve, pages, marking)
        lost = footprint.marking_seconds(curve, marking)
        self.marking_seconds += lost
        self.overhead_seconds += lost / self._threads
        return True

    def _follow(self, sizes: list[int]) -> list[Reading]:
        touched: dict[int, int] = {}
        pages = 0
        curve = [Reading(0.0, 0)]

        def clear(pid: int) -> None:
            cleared = self._proc.clear_referenced(pid)
            self._blind |= not cleared and self._proc.resident_pages(pid) > sizes[0]

        def count(pid: int) -> None:
            nonlocal pages
            now = self._proc.referenced_pages(pid) or 0
            pages += max(0, now - touched.get(pid, 0))
            touched[pid] = now

        threads = self._at_rest(clear, sizes[0])
        origin = self.cpu_seconds
        while step := footprint.next_step(curve, sizes, sum(self._resident.values())):
            self._let_run(step, max(1, threads))
            if self._over:
                break
            threads = self._at_rest(count, sizes[0])
            curve.append(Reading(self.cpu_seconds - origin, pages))
            if self._overhead == CONTINUOUS and pages >= sizes[-1]:
                break
        return curve

    def _let_run(self, seconds: float, threads: int) -> None:
        """Goes by the job's CPU time, so that a busy machine or an idle job changes nothing."""
        enough, nap = self.cpu_seconds + seconds / 2, seconds / threads
        while True:
            self._sleep(min(nap, _LONGEST_TICK))
            if nap > _SHORTEST_TICK:
                self._look()
            # The kernel books a running thread's time only at each tick of its clock.
            elif any(map(self._proc.running_threads, self._resident)):
                return
            self._count_cpu()
            if self._over or self.cpu_seconds >= enough:
                return
            nap = max(nap, 2 * _SHORTEST_TICK)

    def _at_rest(self, visit: Callable[[int], None], size: int) -> int:
        """Visits each process while the large ones stand still. Returns how many threads ran."""
        large = [pid for pid, pages in self._resident.items() if pages > size / 16]
        threads = [tid for pid in large for tid in self._proc.running_threads(pid)]
        with self._pauser.holding(threads):
            start = time.monotonic()
            self._count_cpu()
            for pid in self._resident:
                visit(pid)
            if threads:
                self.overhead_seconds += time.monotonic() - start
                self._readings += 1
                self._threads += (len(threads) - self._threads) / self._readings
        return len(threads)
