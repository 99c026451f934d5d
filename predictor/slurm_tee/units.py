"""Sizes, times and counts, as Slurm's users spell them."""

import re

from slurm_tee.errors import UserError

_NUMBER = r"((?:[0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})(?:e[-+]?[0-9]{1,2})?)"
_MIB_PER_UNIT = {"k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}


def _refuse(field: str, text: str, expected: str) -> UserError:
    return UserError(f"{field} is {text[:40]!r}; expected {expected}")


def number(text: str, field: str) -> float:
    if not re.fullmatch(_NUMBER, text.strip().lower()):
        raise _refuse(field, text, "a number that is not negative")
    return float(text)


def mebibytes(text: str, field: str) -> float:
    """A bare number is MiB, as for sbatch's --mem."""
    match = re.fullmatch(_NUMBER + r" *(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise _refuse(field, text, "a size such as 4096, 512M or 4G")
    return float(match[1]) * _MIB_PER_UNIT[match[2] or "m"]


def seconds(text: str, field: str) -> float:
    """Slurm's forms with a colon or a dash. A bare number is seconds, where Slurm has minutes."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?((?:[0-9]{1,9}:){0,2}[0-9]{1,9}(?:\.[0-9]+)?)", text)
    if not match:
        raise _refuse(field, text, "seconds, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]]")
    parts = [float(part) for part in match[2].split(":")]
    units = (3600, 60, 1)[: len(parts)] if match[1] else (3600, 60, 1)[-len(parts) :]
    return 86400 * int(match[1] or 0) + sum(p * u for p, u in zip(parts, units, strict=True))
