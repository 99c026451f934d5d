"""The man pages and the completion know every command, option and key."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.layout import CHECKOUT
from slurm_tee import commands
from slurm_tee.config.keys import keys

ENV = os.environ | {
    "PYTHONPATH": str(CHECKOUT / "predictor"),
    "MANWIDTH": "200",
    "LC_ALL": "C.UTF-8",
}


def terms(page):
    """The first words of the page's entries and headings, as man shows them."""
    script = CHECKOUT / "contrib/packaging/manual.py"
    markdown = subprocess.check_output([sys.executable, script, page], env=ENV)
    roff = subprocess.check_output(["go-md2man"], input=markdown)
    shown = subprocess.check_output(["man", "--local-file", "-"], input=roff, env=ENV).decode()
    return set(re.findall(r"(?m)^ {3,7}((?:stee )?[\w-]+)", shown))


def test_the_page_of_stee_has_every_command():
    names = {f"stee {file.stem}" for file in Path(commands.__path__[0]).glob("[a-z]*.py")}
    assert names | {"--boot", "--patch"} <= terms("stee.1")


def test_the_page_of_tee_conf_has_every_key():
    assert {key.name for key in keys()} <= terms("tee.conf.5")


def test_the_page_of_options_has_all_that_sbatch_shows(lab):
    shown = lab.output(["sbatch", "--help"]).partition("provided by plugins")[2]
    options = set(re.findall(r"(?m)^ {6}(--(?:tee|sensitivity)[\w-]*)", shown))
    assert "--tee" in options
    assert options == {term for term in terms("slurm-tee.7") if term.startswith("--")}


def test_the_pages_are_installed_where_the_readme_links_to_them(lab):
    """The packages put README.md in this folder."""
    folder = lab.paths.prefix / "share/doc/slurm-tee"
    links = re.findall(r"\]\((docs/[^)#]+)", (CHECKOUT / "README.md").read_text())
    assert links
    assert [link for link in links if not (folder / link).exists()] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("c", "check config"),
        ("config ''", "apply check detect"),
        ("config detect --p", "--partition --patch --protection"),
        ("check --protection = sev-", "sev-es sev-snp"),
        ("config apply ''", ""),
    ],
)
def test_completion_offers_what_may_follow(typed, offered):
    script = f"""
        stee() {{ "$0" -m slurm_tee "$@"; }}
        source "$1"
        COMP_WORDS=(stee {typed}) COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _stee stee && echo "${{COMPREPLY[@]}}"
    """
    argv = ["bash", "-c", script, sys.executable, CHECKOUT / "contrib/completion/stee"]
    assert sorted(subprocess.check_output(argv, env=ENV, text=True).split()) == offered.split()
