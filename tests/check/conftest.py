import os
import tempfile
from pathlib import Path

import pytest

from check.node import TEE_SITE, Node


@pytest.fixture
def bare(monkeypatch, capsys):
    """A node with the hardware and the packages, and no configuration."""
    if os.geteuid() != 0:
        pytest.skip("the node's files must belong to root")
    umask = os.umask(0o022)
    # Not under tmp_path, which only its owner can enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Node(Path(folder), monkeypatch, capsys)
    os.umask(umask)


@pytest.fixture
def node(bare):
    bare.write(TEE_SITE)
    bare.apply()
    return bare
