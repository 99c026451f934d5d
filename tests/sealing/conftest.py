import functools
import subprocess

import pytest

from labkit.layout import CHECKOUT
from sealing import rig
from slurm_tee.image.sealed import LIBRARIES


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.authority, self.image, self.system = (folder / n for n in ("amd", "image", "system"))
        self.root = rig.make_root(folder / "root", "bash", "cat", "ln", "sleep", "mkdir", "chmod")
        rig.must_seal("test-authority", self.authority)
        rig.must_seal("image", self.root, "-o", self.image)
        self.system.mkdir()
        for name in ("vmlinuz", "initrd.img", "cmdline"):
            (self.system / name).write_text(f"the {name}")

    @functools.cached_property
    def program(self):
        """The guest's program under the sanitizers, with machine.c of the tests."""
        sources = (CHECKOUT / "guest/sealed").glob("*.c")
        sources = [
            file for file in sources if file.name not in ("machine.c", "disks.c", "network.c")
        ]
        sources += ["tests/sealing/machine.c", "guest/channel/io.c"]
        flags = ["-D_GNU_SOURCE", "-I.", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
        argv = ["gcc", "-std=gnu23", *flags, *sources, *LIBRARIES, "-o", self.folder / "init"]
        subprocess.run(argv, cwd=CHECKOUT, check=True)
        return self.folder / "init"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


@pytest.fixture
def owner(site, tmp_path):
    """With their broker running."""
    owner = rig.Owner(tmp_path, site)
    with rig.broker(owner.home, owner.test_root) as owner.address:
        yield owner
