"""From the growth of a job's footprint to the rate at which an EPC would load pages.

The footprint is the pages touched since some instant. Once it equals the EPC, it is exactly what
an EPC that evicts the least recently used page would hold, and each page that joins it is a load.
So the rate of loads is the footprint's slope there, whatever the order of access.

Watching slows the job: the processor must mark each page as it joins, and meanwhile overlaps no
other access with it. That can take several times as long as the access itself,
so this time is estimated and taken out.
"""

import math
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

from slurm_tee.profiler.marks import Marking

# Seconds to mark a page under random access, which a curve's own tail shows: a trip to memory.
_LEAST_MARK, _MOST_MARK = 15e-9, 600e-9
_FIRST_GAP = 150e-9  # between pages, as a first guess
_CLEAR_GAP = 1e-6  # random access is faster than this, so a slower curve needs no tail
_AIM = 1.1
_MOST_READINGS = 24


class Reading(NamedTuple):
    seconds: float  # of CPU, since the marks were cleared
    pages: int


Curve = Sequence[Reading]


def _gap(first: Reading, second: Reading) -> float:
    grown = second.pages - first.pages
    return (second.seconds - first.seconds) / grown if grown > 0 else math.inf


def _watched_gap(curve: Curve, size: int) -> float:
    """Seconds for each new page at that size, or at the curve's end if it never got there."""
    at = next((i for i, reading in enumerate(curve) if reading.pages >= size), len(curve) - 1)
    # A slope above the average means that a busier phase began, which is the next curve's to count.
    return max(_gap(curve[at - 1], curve[at]), _gap(curve[0], curve[at]))


def _random_access(curve: Curve) -> tuple[float, float] | None:
    """The cost of a mark, and T, if the curve levels off as random access makes it.

    With N pages touched at random, reaching f of them takes -T ln(1 - f/N) seconds, plus f marks.
    Near N few pages are left to mark, so the tail shows T clearly.
    """
    every = curve[-1].pages
    rising = [reading for reading in curve if reading.pages < 0.98 * every]
    # A sweep ends in a corner, while random access keeps finding a few more pages, ever slower.
    first = _gap(curve[0], curve[1])
    gaps = [_gap(a, b) for a, b in pairwise(curve) if b.pages - a.pages > every / 500]
    tail = list(dropwhile(lambda gap: gap < 2.5 * first, gaps))
    level = _gap(curve[-2], curve[-1]) > 10 * first and all(a < b for a, b in pairwise(tail))
    if len(tail) < 2 or not level or not any(reading.pages > 0.75 * every for reading in rising):
        return None
    points = [(pages, -math.log1p(-pages / every), seconds) for seconds, pages in rising]
    ff, fl, ll, ft, lt = (
        sum(point[a] * point[b] for point in points)
        for a, b in ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2))
    )
    if len(points) < 4 or (determinant := ff * ll - fl * fl) <= 0:
        return None
    mark, scale = (ft * ll - lt * fl) / determinant, (lt * ff - ft * fl) / determinant
    plausible = _LEAST_MARK < mark < _MOST_MARK and scale > 0.03 * mark * every
    return (mark, scale) if plausible else None


def marking_seconds(curve: Curve, marking: Marking) -> float:
    """The part of the curve's time that watching caused."""
    random = len(curve) > 1 and _random_access(curve)
    seconds, pages = curve[-1]
    return min(random[0] * pages, seconds) if random else seconds - marking.work(seconds, pages)


def loads_per_second(curve: Curve, size: int, marking: Marking) -> float:
    """For each CPU second of an unwatched run."""
    gap = _watched_gap(curve, size)
    if gap < _CLEAR_GAP and curve[-1].pages > size and (random := _random_access(curve)):
        return (curve[-1].pages - size) / random[1]
    return 1 / max(marking.work(gap), 1e-9)


def next_step(curve: Curve, sizes: Sequence[int], resident: int) -> float | None:
    """CPU seconds to let the job run before the next reading, or None if the curve is complete."""
    last = curve[-1]
    if len(curve) == 1:
        return sizes[0] * _FIRST_GAP
    gap = _gap(curve[-2], last)
    if ahead := [size for size in sizes if size > last.pages]:
        # A large EPC that never fills must not keep the small ones from their next curve.
        filled = next((reading for reading in curve if reading.pages >= sizes[0]), None)
        if filled and last.seconds > 20 * filled.seconds * ahead[0] / sizes[0]:
            return None
        return max(min((_AIM * ahead[0] - last.pages) * gap, 2 * last.seconds), 1e-4)
    # Past every size. A slope that marks may explain is followed until it levels off.
    level = gap > 30 * _gap(curve[0], curve[1]) or last.pages > 0.995 * resident
    clear = _watched_gap(curve, sizes[0]) >= _CLEAR_GAP or _gap(curve[0], last) > 4 * _CLEAR_GAP
    if level or clear or len(curve) > _MOST_READINGS:
        return None
    return min(min(0.5 * (resident - last.pages), 0.6 * last.pages) * gap, last.seconds / 2)
