"""manual.py PAGE: prints a man page as Markdown, for go-md2man.

Each page is made from what defines its subject, so that a new option or key is in it at once.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from slurm_tee import __version__, cli

SOURCE = Path(__file__).resolve().parents[2]
SEE_ALSO = {"stee": 1, "tee.conf": 5, "slurm-tee": 7, "sbatch": 1, "slurm.conf": 5}


def _plain(text: str) -> str:
    """Keeps `code`, and takes the meaning out of Markdown's other marks."""
    return re.sub(r"(`[^`]*`)|([*_<>\[\]\\])", lambda m: m[1] or f"\\{m[2]}", text)


def _item(term: str, meaning: str) -> str:
    return f"{term}\n: {meaning}"


def _command(parser: argparse.ArgumentParser, summary: str) -> Iterator[str]:
    formatter = parser._get_formatter()
    usage = " ".join(parser.format_usage().split()[1:]).replace(" [-h]", "")
    yield from (f"### {parser.prog}", f"`{usage}`", _plain(parser.description or summary))
    below = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help or "" for choice in action._choices_actions}
            below += [(sub, summaries.get(name, "")) for name, sub in action.choices.items()]
        elif action.help and action.help != argparse.SUPPRESS and action.dest != "help":
            term = formatter._format_action_invocation(action)
            yield _item(f"`{term}`", _plain(formatter._expand_help(action)))
    for sub, about in below:
        yield from _command(sub, about)


def commands() -> Iterator[str]:
    yield "# NAME\nstee - configure, check and query confidential computing for Slurm\n\n# COMMANDS"
    yield from _command(cli.parser(), "")


def _table(block: str) -> Iterator[str]:
    """As a list, since a terminal is too narrow for it."""
    head, _, *rows = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in block.splitlines()
    )
    for row in rows:
        cells = dict(zip(head, row, strict=False))
        term = cells.pop("Key" if "Key" in cells else head[0])
        meaning = cells.pop("Meaning", "") or cells.pop("Does", "")
        notes = [meaning, *(f"{name}: {cell}" for name, cell in cells.items() if cell)]
        yield _item(term, ". ".join(note.rstrip(".") for note in notes if note) + ".")


def keys() -> Iterator[str]:
    yield "# NAME\ntee.conf - the TEE partitions of a Slurm cluster\n\n# DESCRIPTION"
    page = (SOURCE / "docs/configuration.md").read_text().partition("\n")[2]
    page = re.sub(r"\[([^]]+)\]\((?:([\w-]+\.md))?[^)]*\)", r"\1 (\2)", page).replace(" ()", "")
    page = re.sub(r"(?m)^## (.*)", lambda match: f"# {match[1].upper()}", page)
    for block in page.split("\n\n"):
        yield from _table(block.strip()) if block.startswith("|") else [block]


def options() -> Iterator[str]:
    yield "# NAME\nslurm-tee - run Slurm jobs in a trusted execution environment"
    yield "# SYNOPSIS\n`sbatch --tee=sev job.sh`\n\n`srun --sensitivity=high COMMAND`"
    yield (
        "# DESCRIPTION\nEach partition has one protection, and every job in it runs under that "
        "protection, or fails. These options of sbatch, srun and salloc choose among partitions. "
        "An ordinary TEE job protects memory in use, and still trusts the site's root."
    )
    yield "# OPTIONS\nAn option beats its environment variable."
    table = (SOURCE / "spank_tee/options.c").read_text().partition("tee_options[] = {")[2]
    table = re.sub(r'"\s+"', "", table.partition("};")[0])
    row = r'\{"([\w-]+)",\s*(?:"([^"]*)"|nullptr),\s*"((?:[^"\\]|\\.)*)",\s*"(\w+)"'
    for name, argument, meaning, variable in re.findall(row, table):
        term = f"`--{name}={argument}`" if argument else f"`--{name}`"
        yield _item(term, f"{_plain(meaning)} Variable: `{variable}`.")
    yield "# ENVIRONMENT\nA protected job is given these."
    yield _item("`SLURM_TEE_KIND`", "`sev` or `sgx`.")
    yield _item("`SLURM_TEE_PROTECTION`", "What it really has; `emulated` under emulation.")


PAGES = {"stee.1": commands, "tee.conf.5": keys, "slurm-tee.7": options}


def main(page: str) -> None:
    os.environ["PYTHON_COLORS"] = "0"  # for argparse's usage lines
    name, _, section = page.rpartition(".")
    others = ", ".join(f"**{other}**({n})" for other, n in SEE_ALSO.items() if other != name)
    print(f'{name.upper()} {section} "" "slurm-tee {__version__}" "slurm-tee"\n===')
    print(*PAGES[page](), f"# SEE ALSO\n{others}", sep="\n\n", end="\n\n")
    print("The manual is in /usr/share/doc/slurm-tee.")


if __name__ == "__main__":
    main(sys.argv[1])
