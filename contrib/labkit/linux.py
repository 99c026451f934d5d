"""What a portable build of Python lacks, since it is made with old kernel headers."""

import ctypes
import os
from pathlib import Path

CLONE_NEWCGROUP = 0x02000000
_PIDFD_SEND_SIGNAL = 424

_libc = ctypes.CDLL(None, use_errno=True)


def send_signal(process: Path, number: int) -> None:
    """To the process of a /proc folder, which may be that of another pid namespace."""
    handle = os.open(process, os.O_DIRECTORY)
    try:
        if _libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, handle, number, 0, 0))):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(handle)
