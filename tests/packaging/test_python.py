"""The Python packages, installed away from the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from labkit.layout import CHECKOUT
from slurm_tee import __version__

PROJECTS = sorted(file.parent.name for file in CHECKOUT.glob("*/pyproject.toml"))
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def files(folder):
    found = (file for file in folder.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder) for file in found if file.is_file()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    tree = tmp_path_factory.mktemp("repository")
    run("rsync", "-rlp", "--exclude=.git", "--filter=:- .gitignore", f"{CHECKOUT}/", tree)
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *command)
    return tree


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_they_install_whole_and_work(repository, tmp_path, route):
    wanted = [f"git+file://{repository}#subdirectory={project}" for project in PROJECTS]
    if route == "wheel":
        run(*PIP, "wheel", "--no-deps", *(repository / p for p in PROJECTS), cwd=tmp_path)
        wanted = list(tmp_path.glob("*.whl"))
    # Their libraries are the tests' own, which contrib/setup took from the same lists.
    target = tmp_path / "installed"
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", target, *wanted)
    options = {"cwd": "/", "env": os.environ | {"PYTHONPATH": str(target)}}
    for project in PROJECTS:
        (package,) = (file.parent for file in (CHECKOUT / project).glob("*/__init__.py"))
        assert files(target / package.name) == files(package)
    for script in (target / "bin").iterdir():
        assert run(script, "--help", **options).startswith(f"usage: {script.name}")
    predict = ["predict", "--json", "--protection=sev", "--mem=4G"]
    assert json.loads(run(target / "bin/stee", *predict, **options))["slowdown"] >= 1


def test_every_part_has_the_same_version():
    versions = {re.search(r"AC_INIT\(.*, \[(.*)\]", (CHECKOUT / "configure.ac").read_text())[1]}
    for project in PROJECTS:
        table = tomllib.loads((CHECKOUT / project / "pyproject.toml").read_text())["project"]
        versions.add(table.get("version", __version__))
    assert versions == {__version__}


def test_without_its_libraries_stee_configures_and_names_what_the_service_lacks(tmp_path):
    def stee(*argv):
        bare = [sys.executable, "-S", "-m", "slurm_tee", *argv]
        return subprocess.run(bare, cwd=CHECKOUT / "predictor", capture_output=True, text=True)

    (tmp_path / "slurm.conf").write_text("PartitionName=amd\nPartitionName=intel\n")
    slurm = f"--slurm-conf={tmp_path}/slurm.conf"
    assert "is valid" in stee("config", "check", slurm, "../contrib/examples/tee.conf").stdout
    assert "plugin-unlisted" in stee("check", slurm).stdout
    assert "needs the Python library uvicorn" in stee("serve").stderr
