"""The system calls that Python 3.11 lacks."""

import ctypes
import os

NEWNS = 0x00020000
NEWCGROUP = 0x02000000
NEWUTS = 0x04000000
NEWIPC = 0x08000000
NEWPID = 0x20000000
NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(call: str, result: int) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")


def setns(fd: int, kinds: int) -> None:
    _check("setns", _libc.setns(fd, kinds))


def unshare(kinds: int) -> None:
    _check("unshare", _libc.unshare(kinds))
