"""What /proc says about a job's processes. Any of them may end at any moment."""

import contextlib
import os
import time
from pathlib import Path

PAGE = os.sysconf("SC_PAGE_SIZE")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as stream:
            return stream.read()
    except OSError:
        return b""


class Proc:
    def __init__(self, root: str = "/proc") -> None:
        self._root = root

    def threads(self, pid: int) -> list[int]:
        try:
            return [int(name) for name in os.listdir(f"{self._root}/{pid}/task")]
        except OSError:
            return []

    def running_threads(self, pid: int) -> list[int]:
        return [
            tid
            for tid in self.threads(pid)
            if _read(f"{self._root}/{pid}/task/{tid}/stat").rpartition(b")")[2].startswith(b" R")
        ]

    def descendants(self, pid: int) -> list[int]:
        found = [pid]
        for parent in found:
            for tid in self.threads(parent):
                found += map(int, _read(f"{self._root}/{parent}/task/{tid}/children").split())
        return found[1:]

    def own_in_cgroup(self, folder: Path) -> list[int]:
        """This user's other processes, in that cgroup and those under it."""
        pids = {
            int(p) for sub, _, _ in os.walk(folder) for p in _read(f"{sub}/cgroup.procs").split()
        }
        return [pid for pid in pids - {os.getpid()} if self._owner(pid) == os.getuid()]

    def _owner(self, pid: int) -> int | None:
        try:
            return os.stat(f"{self._root}/{pid}").st_uid
        except OSError:
            return None

    def resident_pages(self, pid: int) -> int:
        fields = _read(f"{self._root}/{pid}/statm").split()
        return int(fields[1]) if fields else 0

    def referenced_pages(self, pid: int) -> int | None:
        """Those touched since `clear_referenced`. The kernel walks every page to tell."""
        _, found, rest = _read(f"{self._root}/{pid}/smaps_rollup").partition(b"\nReferenced:")
        return int(rest.split()[0]) * 1024 // PAGE if found else None

    def clear_referenced(self, pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"{self._root}/{pid}/clear_refs", "wb", 0) as file:
            return file.write(b"1") == 1
        return False


def cpu_seconds(pid: int) -> float | None:
    """Of all the process's threads, to the nanosecond, where /proc has only ticks."""
    try:
        return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) returns
    except OSError:
        return None
