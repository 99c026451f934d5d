"""The developers' scripts, up to the point where they become root."""

import subprocess

import pytest

from labkit.layout import CHECKOUT

SETTINGS = ["SLURM_TEE_LAB", "SLURM_TEE", "SBATCH_PARTITION", "SALLOC_QOS", "SRUN_DEBUG"]


@pytest.fixture
def as_a_user(tmp_path):
    """Runs a script with a sudo that only prints its first option."""
    for name, body in {"id": "echo 1000", "sudo": 'echo "$1"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = dict.fromkeys([*SETTINGS, "OTHER"], "x") | {"PATH": f"{tmp_path}:/usr/bin"}

    def run(command):
        return subprocess.run(
            command.split(), cwd=CHECKOUT, env=env, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("contrib/lab run true", SETTINGS),
        ("contrib/quickstart", ["SLURM_TEE_LAB"]),
        ("contrib/debian13 true", ["SLURM_TEE_LAB", "FUZZ_RUNS"]),
        ("benchmarks/run overhead", ["SLURM_TEE_LAB", "SLURM_TEE_DATA"]),
    ],
)
def test_sudo_is_told_to_keep_the_callers_settings(as_a_user, command, kept):
    option, _, names = as_a_user(command).stdout.strip().partition("=")
    assert (option, set(names.split(","))) == ("--preserve-env", set(kept))


@pytest.mark.parametrize("name", ["", "side_by_side", "placement_cluster"])
def test_what_is_no_benchmark_is_refused_with_those_that_are(as_a_user, name):
    done = as_a_user(f"benchmarks/run {name}")
    assert done.returncode == 2
    assert "overhead" in done.stderr
    assert "side_by_side" not in done.stderr
