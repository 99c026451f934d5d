"""The few calls that Python's library lacks."""

import ctypes
import os

_PIDFD_OPEN = 434
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int) -> int:
    """Every argument is a machine word. Returns -1 on failure."""
    return int(getattr(_libc, name)(*map(ctypes.c_long, arguments)))


def pidfd_open(pid: int) -> int:
    """Portable builds of Python, made with old kernel headers, have none in `os`."""
    if (pidfd := call("syscall", _PIDFD_OPEN, pid, 0)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pidfd
