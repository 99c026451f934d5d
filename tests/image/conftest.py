import lzma
import subprocess

import pytest

from slurm_tee import cli

INIT = """
#include <stdio.h>
#include <sys/reboot.h>
int main(void) { puts("init ran"); fflush(stdout); return reboot(RB_POWER_OFF); }
"""


@pytest.fixture(scope="session")
def init(tmp_path_factory):
    program = tmp_path_factory.mktemp("init") / "init"
    subprocess.run(["gcc", "-static", "-xc", "-o", program, "-"], input=INIT.encode(), check=True)
    return program


@pytest.fixture
def package(tmp_path):
    """Makes a small kernel package. `modules` maps each file to what it depends on."""

    def make(modules=None, release="6.12.1-amd64", lib="lib", config=""):
        if modules is None:
            modules = {"virtio_net.ko.xz": "", "overlay.ko": ""}
        tree = tmp_path / f"tree-{release}"
        files = {
            "DEBIAN/control": b"Package: linux\nVersion: 1\nArchitecture: all\n",
            f"boot/vmlinuz-{release}": f"kernel {release}".encode(),
            f"boot/config-{release}": config.encode(),
            f"{lib}/modules/{release}/modules.builtin": b"kernel/fs/fuse/fuse.ko\n"
            b"virtio_pci.ko virtio_console.ko virtio_blk.ko aesni-intel.ko xts.ko ext4.ko",
        }
        for name, depends in ({"dm-crypt.ko": "", "wireguard.ko": ""} | modules).items():
            code = f"\0depends={depends}\0~Module signature appended~\n".encode()
            packed = lzma.compress(code) if name.endswith(".xz") else code
            files[f"{lib}/modules/{release}/kernel/{name}"] = packed
        for name, data in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(data)
        deb = tmp_path / f"{release}.deb"
        subprocess.run(["dpkg-deb", "--nocheck", "-Znone", "-b", tree, deb], check=True)
        return deb

    return make


@pytest.fixture
def image(tmp_path):
    return tmp_path / "lib/guest"


@pytest.fixture
def build(init, image):
    def run(deb, *options):
        argv = ["image", "build", "--kernel", deb, "--init", init, "--output", image, *options]
        return cli.main(list(map(str, argv)))

    return run
