"""The few calls that Python's library lacks."""

import ctypes

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int) -> int:
    """Every argument is a machine word. Returns -1 on failure."""
    return int(getattr(_libc, name)(*map(ctypes.c_long, arguments)))
