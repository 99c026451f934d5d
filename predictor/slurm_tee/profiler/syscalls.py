"""Counts the system calls of the programs that this process starts, where the kernel allows it."""

import ctypes
import os
import platform
import struct
from pathlib import Path

from slurm_tee.profiler.libc import call

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_TRACEPOINT, _ATTRIBUTE_BYTES, _CLOSE_ON_EXEC = 2, 64, 8
_DISABLED, _INHERIT, _ENABLE_ON_EXEC = 1, 1 << 1, 1 << 12


def open_counter(tracefs: Path = Path("/sys/kernel/tracing")) -> int | None:
    """Children inherit it, and it starts in each at its exec, so our own calls are left out."""
    try:
        event = int((tracefs / "events/raw_syscalls/sys_enter/id").read_text())
        number = _PERF_EVENT_OPEN[platform.machine()]
    except (OSError, KeyError):
        return None
    flags = _DISABLED | _INHERIT | _ENABLE_ON_EXEC
    packed = struct.pack("IIQ24xQ16x", _TRACEPOINT, _ATTRIBUTE_BYTES, event, flags)
    attribute = ctypes.create_string_buffer(packed)
    counter = call("syscall", number, ctypes.addressof(attribute), 0, -1, -1, _CLOSE_ON_EXEC)
    return counter if counter >= 0 else None


def read_counter(counter: int) -> int:
    return int(struct.unpack("Q", os.read(counter, 8))[0])
