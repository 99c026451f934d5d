"""What a portable build of Python lacks, since it is made with old kernel headers."""

import ctypes
import os

CLONE_NEWCGROUP = 0x02000000
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434

_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(*words: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, words))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def pidfd_open(pid: int) -> int:
    return _syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)
