"""The packages refuse to go while Slurm uses them. test_guide.py tries that with real ones."""

import subprocess

import pytest

from labkit.layout import CHECKOUT

GUARD = "/usr/libexec/slurm-tee/prolog-guard || exit 1\n"


def remove(root, files, action="remove"):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.format(root=root))
    script = (CHECKOUT / "contrib/packaging/before-removal").read_text()
    argv = ["sh", "-c", script.replace("/etc/slurm", f"{root}/etc"), "prerm", action]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.parametrize(
    "setting",
    [
        "Prolog={root}/site/prolog",
        'Epilog=/bin/true prolog="{root}/site/prolog" # ours',
        "Prolog=/gone\nProlog={root}/site/*",
        "Prolog=../site/prolog",
    ],
)
def test_a_prolog_that_calls_the_guard_stops_a_removal(tmp_path, setting):
    done = remove(tmp_path, {"etc/slurm.conf": setting, "site/prolog": f"#!/bin/sh\n{GUARD}"})
    assert done.returncode == 1
    assert f"site/prolog:2:{GUARD}slurm-tee: Slurm still uses" in done.stderr


@pytest.mark.parametrize(("action", "status"), [("remove", 1), ("0", 1), ("upgrade", 0), ("1", 0)])
def test_a_listed_plugin_stops_a_removal_and_no_upgrade(tmp_path, action, status):
    files = {"etc/plugstack.conf": "required spank_tee.so\n"}
    assert remove(tmp_path, files, action).returncode == status


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"etc/slurm.conf": "Prolog=/gone\n"},
        {"etc/slurm.conf": "Prolog=prolog\n", "etc/prolog": f"# {GUARD}"},
        {"etc/slurm.conf": "#Prolog=prolog\n", "etc/prolog": GUARD},
    ],
)
def test_what_slurm_does_not_run_lets_it_go_ahead(tmp_path, files):
    done = remove(tmp_path, files)
    assert (done.returncode, done.stderr) == (0, "")
