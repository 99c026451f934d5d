"""Readers of tee.conf's values. Each raises ValueError with what it expected."""

import configparser
import contextlib
import re
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from slurm_tee import units
from slurm_tee.errors import UserError


def boolean(text: str) -> bool:
    try:
        return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]
    except KeyError:
        raise ValueError("yes or no") from None


def whole(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not low <= int(text) <= high:
            raise ValueError(f"a whole number from {low} to {high}")
        return int(text)

    return read


def port_range(text: str) -> list[int]:
    match = re.fullmatch(r"([0-9]{4,5}) *[-:\N{EN DASH}] *([0-9]{4,5})", text)
    if not match or not 1024 <= int(match[1]) <= int(match[2]) <= 65535:
        raise ValueError("a range of ports from 1024 to 65535, such as 61000-61999")
    return [int(match[1]), int(match[2])]


def size(most_mib: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        with contextlib.suppress(UserError):
            if 1 <= (mib := units.mebibytes(text, "size")) <= most_mib:
                return int(mib)
        raise ValueError(f"a size from 1M to {most_mib >> 20}T, such as 512M or 64G")

    return read


def factor(text: str) -> float | None:
    if text.lower() == "none":
        return None
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *x?", text.lower())
    if not match or float(match[1]) < 1:
        raise ValueError("a factor of at least 1, such as 2.5, or none")
    return float(match[1])


def path(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("an absolute path")
    return text


def image_pattern(text: str) -> str:
    if not re.match(r"[\w/*]", text):
        raise ValueError("absolute paths or references, in which * matches anything")
    return text


def image(text: str) -> str:
    if not re.match(r"[\w/]", text):
        raise ValueError("an absolute path, or a reference that the engine knows")
    return text


def url(text: str) -> str:
    host = r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[\w:.%]+\]"
    if match := re.fullmatch(rf"(?ai)(https?)://((?:{host})(?::[0-9]+)?)/*", text):
        with contextlib.suppress(ValueError):
            if urlsplit(text).port != 0:
                return f"{match[1].lower()}://{match[2]}"
    raise ValueError("http://HOST[:PORT] or https://HOST[:PORT], with no path")


def firmware(text: str) -> str:
    return "" if text.lower() == "default" else path(text)


def name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]*", text, re.ASCII):
        raise ValueError("a name of letters, digits, '.', '_' and '-'")
    return text


def lower_name(text: str) -> str:
    return name(text).lower()


def one_of(choices: Iterable[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return read


def list_of(read_item: Callable[[str], str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        return [read_item(item) for item in re.findall(r"[^\s,;]+", text) or [""]]

    return read
