import json

import pytest

from labkit.layout import DATA
from service.rig import launcher
from slurm_tee import cli, paths


@pytest.fixture(scope="session")
def authors_data():
    folder = DATA / "tee-hpc"
    if not folder.is_dir():
        pytest.skip(f"the published run times are not in {folder}; set SLURM_TEE_DATA")
    return folder


@pytest.fixture
def stee(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, on a machine with no cluster."""
    monkeypatch.setattr(paths, "CONF_DIR", str(tmp_path / "etc"))
    monkeypatch.setattr(paths, "STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("STEE_DATABASE", raising=False)
    (tmp_path / "state/service").mkdir(parents=True)

    def run(*args, fails=False):
        status = cli.main(list(map(str, args)))
        out, err = capsys.readouterr()
        assert status == fails, err
        return err if fails else json.loads(out) if "--json" in args else out

    return run


@pytest.fixture
def stee_argv(tmp_path):
    """Starts the command as a process of its own, likewise."""
    return launcher(tmp_path, tmp_path)
