"""Reads tee.conf, and reports every mistake with its line.

configparser is no help here: it forgets line numbers, and joins an indented line to the last.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from slurm_tee.config.keys import NAMED, REQUIRED, Key, keys
from slurm_tee.config.protections import LEVELS
from slurm_tee.config.site import Section, Site
from slurm_tee.errors import UserError

Mistakes = list[tuple[int, str]]


@dataclass
class _Block:
    """A section as it was written."""

    kind: str
    name: str
    line: int
    entries: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"[{self.kind} {self.name}]" if self.name else f"[{self.kind}]"


def _split(text: str, mistakes: Mistakes) -> list[_Block]:
    blocks: list[_Block] = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = re.split(r"\s#", raw)[0].strip()
        if not line or line[0] in "#;":
            continue
        if not "".join(line.split()).isprintable():
            mistakes.append((number, "a character that is not plain text; save the file as UTF-8"))
        elif line[0] == "[" and line[-1] == "]":
            kind, *name = line[1:-1].split() or [""]
            blocks.append(_Block(kind.lower(), " ".join(name).strip('"'), number))
        elif "=" not in line:
            mistakes.append((number, f"expected [section] or key = value, not '{line}'"))
        elif not blocks:
            mistakes.append((number, f"'{line}' comes before the first [section]"))
        else:
            key, value = (part.strip() for part in line.split("=", 1))
            key = key.lower().replace("-", "_")
            if first := blocks[-1].entries.get(key):
                mistakes.append((number, f"{key} is already set on line {first[0]}"))
            else:
                blocks[-1].entries[key] = (number, re.sub(r"""^(["'])(.*)\1$""", r"\2", value))
    return blocks


def _read_keys(block: _Block, rows: list[Key], mistakes: Mistakes) -> Section:
    names = [row.name for row in rows]
    for key, (line, _) in block.entries.items():
        if key not in names:
            mistakes.append((line, f"unknown key '{key}'; {block} takes {', '.join(names)}"))
    section: Section = {}
    for row in rows:
        line, text = block.entries.get(row.name, (0, ""))
        if row.protections and section.get("protection") not in row.protections:
            if line and "protection" in section:
                mistakes.append((line, f"{row.name} is only for {', '.join(row.protections)}"))
        elif line:
            try:
                section[row.name] = row.read(text)
            except ValueError as expected:
                mistakes.append((line, f"{row.name} must be {expected}, not '{text}'"))
        elif row.default is REQUIRED:
            mistakes.append((block.line, f"{block} needs the key {row.name}"))
        else:
            section[row.name] = row.default
    return section


def _read_name(block: _Block, slurm_partitions: Collection[str] | None) -> str:
    if block.kind not in NAMED:
        if block.name:
            raise ValueError(f"[{block.kind}] takes no name")
        return ""
    if not block.name:
        raise ValueError(f"{block} needs a name, as in [{block.kind} NAME]")
    try:
        name = NAMED[block.kind](block.name)
    except ValueError as expected:
        raise ValueError(f"{block} needs {expected}") from None
    if block.kind == "level" and name in LEVELS:
        raise ValueError(f"{name} is a built-in level; give yours another name")
    if block.kind != "partition" or slurm_partitions is None or name in slurm_partitions:
        return name
    alike = [other for other in slurm_partitions if other.lower() == name.lower()]
    if len(alike) != 1:
        raise ValueError(f"Slurm has no partition {name}; it has {', '.join(slurm_partitions)}")
    return alike[0]


def _check_across(site: Site, blocks: dict[tuple[str, str], _Block], mistakes: Mistakes) -> None:
    if site.guest["firmware"] == "" and not site.cluster["emulation"]:
        line = blocks["guest", ""].entries["firmware"][0]
        mistakes.append((line, "firmware = default needs emulation; SEV boots only with OVMF"))
    levels = site.level_protections()
    for (kind, name), block in blocks.items():
        if (
            "minimum" in block.entries
            and (level := site.named(kind)[name]["minimum"]) not in levels
        ):
            line = block.entries["minimum"][0]
            mistakes.append((line, f"unknown level '{level}'; choose from {', '.join(levels)}"))


def parse(text: str, source: str, slurm_partitions: Collection[str] | None = None) -> Site:
    """Given Slurm's partitions, it checks the file's names against them, and takes their case."""
    rows: dict[str, list[Key]] = {}
    for row in keys():
        rows.setdefault(row.section, []).append(row)
    mistakes: Mistakes = []
    blocks: dict[tuple[str, str], _Block] = {}
    for block in _split(text, mistakes):
        try:
            if block.kind not in rows:
                raise ValueError(f"unknown section {block}; choose from {', '.join(rows)}")
            first = blocks.setdefault((block.kind, _read_name(block, slurm_partitions)), block)
            if first is not block:
                raise ValueError(f"{block} already began on line {first.line}")
        except ValueError as mistake:
            mistakes.append((block.line, str(mistake)))
    for kind in rows.keys() - NAMED.keys():
        blocks.setdefault((kind, ""), _Block(kind, "", 0))

    site = Site()
    for (kind, name), block in blocks.items():
        section = _read_keys(block, rows[kind], mistakes)
        if name:
            site.named(kind)[name] = section
        else:
            setattr(site, kind, section)
    if not mistakes:
        _check_across(site, blocks, mistakes)
    if mistakes:
        raise UserError("\n".join(f"{source}:{line}: {what}" for line, what in sorted(mistakes)))
    return site


def parse_file(file: str | Path, slurm_partitions: Collection[str] | None = None) -> Site:
    text = Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape")
    return parse(text, str(file), slurm_partitions)
