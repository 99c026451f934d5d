"""Reads a CSV file as people and spreadsheets save it."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_tee.errors import UserError
from slurm_tee.model.features import FieldError

MAX_BYTES = 64 << 20
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_EMPTY = ("", "-", "na", "n/a", "#n/a", "null", "none")
_GROUPED = r"[1-9][0-9]{0,2}(?:%s[0-9]{3})+"


def column_name(cell: str) -> str:
    """Seconds are the unit of every time, so a header may say so or not."""
    return re.sub(r"_(?:s|sec|seconds)$", "", re.sub(r"[^a-z0-9]+", "_", cell.lower()).strip("_"))


class Row(NamedTuple):
    place: str
    cells: dict[str, str]
    decimal: str | None  # the file's decimal mark, where its numbers show it
    doubtful: str  # the marks that may otherwise be either decimal or between thousands

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def read(self, column: str, parse: Callable[[str, str], float]) -> float | None:
        """None where the cell is empty."""
        text = self.text(column)
        if text.lower() in _EMPTY:
            return None
        field = f"{self.place}: {column}"
        if (
            re.fullmatch(rf"[1-9][0-9]{{0,2}}[{self.doubtful}][0-9]{{3}}", text)
            and not self.decimal
        ):
            raise UserError(f"{field} is {text!r}, which has two readings; write 1200 or 1.2")
        grouping = r"[ '\u2019\u00a0\u202f%s]" % ("." if self.decimal == "," else ",")
        whole = re.match(_GROUPED % grouping + r"(?![0-9])", text)
        if whole:
            text = re.sub(grouping, "", whole[0]) + text[whole.end() :]
        return parse(text if self.decimal == "." else text.replace(",", "."), field)

    @contextlib.contextmanager
    def blame(self) -> Iterator[None]:
        """Adds this row's place to a complaint about a feature."""
        try:
            yield
        except FieldError as error:
            raise UserError(f"{self.place}: {error}") from None

    def need(self, column: str, parse: Callable[[str, str], float]) -> float:
        value = self.read(column, parse)
        if value is None:
            raise UserError(f"{self.place}: {column} is empty")
        return value


def _decimal_mark(numbers: Iterable[str]) -> str | None:
    """Taken from the first number in which a mark can't be a thousands separator."""
    for cell in numbers:
        match = re.fullmatch(r"[0-9][0-9., ]*?([.,])[0-9]+ *[a-zA-Z]{0,3}", cell[:64])
        if match and not re.match(_GROUPED % re.escape(match[1]) + r"(?![0-9])", cell):
            return match[1]
    return None


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _split(text: str, keys: tuple[str, ...]) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator under which a header shows, and the records from that header on."""
    for separator in _SEPARATORS:
        records = _records(text, separator)
        for _, (line, cells) in zip(range(_TITLE_ROWS), records, strict=False):
            names = [column_name(cell) for cell in cells]
            if sum(map(bool, names)) > 1 and any(key in names for key in keys):
                return separator, [(line, names), *records]
    return "", []


def read_table(file: Path, keys: tuple[str, ...], numeric: str) -> list[Row]:
    """The rows under the first line that names one of `keys`. A file that has none is refused.

    Only columns that match the pattern `numeric` show the decimal mark: 5.15 may be a name.
    """
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{file} is over {MAX_BYTES >> 20} MiB; split it")
    try:
        separator, records = _split(content.decode("utf-8-sig"), keys)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{file} is not CSV in UTF-8 ({error}); save it as that") from None
    if not records:
        raise UserError(f"{file} has no header row with a column named {' or '.join(keys)}")
    (_, header), body = records[0], records[1:]
    if twice := [name for name in set(header) if name and header.count(name) > 1]:
        raise UserError(f"{file} has the column {twice[0]} twice")
    wanted = [bool(re.fullmatch(numeric, name)) for name in header]
    decimal = _decimal_mark(c for _, cells in body for c in itertools.compress(cells, wanted))
    # Semicolons come from countries that write a thousand as 1.000.
    doubtful = ",." if separator == ";" else ","
    rows = []
    for line, cells in body:
        if any(cells[len(header) :]):
            raise UserError(f"{file}, line {line}: there are more cells than the header names")
        if list(map(column_name, cells)) != header:
            named = dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
            rows.append(Row(f"{file}, line {line}", named, decimal, doubtful))
    return rows
