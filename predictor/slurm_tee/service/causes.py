"""Validation errors as one line."""

from collections.abc import Mapping, Sequence
from typing import Any

_MAX_CAUSES = 5


def causes(errors: Sequence[Mapping[str, Any]]) -> str:
    """Names the first few fields at fault. Unlike pydantic's text, it never echoes the input."""
    named = [
        ": ".join(filter(None, [".".join(map(str, error["loc"]))[:200], error["msg"]]))
        for error in errors[:_MAX_CAUSES]
    ]
    more = [f"and {len(errors) - _MAX_CAUSES} more"] if len(errors) > _MAX_CAUSES else []
    return "; ".join(named + more).encode(errors="replace").decode()
