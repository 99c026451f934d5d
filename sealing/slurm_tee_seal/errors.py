"""The one kind of error that is shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class SealError(Exception):
    """Bad input, or a check that did not hold. The text names the cause."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise SealError(otherwise)


@contextmanager
def parsing(what: object) -> Iterator[None]:
    """Around code that takes apart a document from outside."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SealError(f"{what} is malformed ({type(error).__name__}: {error!s:.100})") from None
