"""stee image build, with GNU cpio and a real kernel as the judges of its output."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.layout import CACHE
from slurm_tee import cli
from slurm_tee.image import build as builder
from slurm_tee.image import cpio


def gnu_cpio(archive, *options):
    argv = ["cpio", "--quiet", "--extract", *options]
    return subprocess.run(argv, input=archive, stdout=subprocess.PIPE, check=True).stdout


def names(image):
    return gnu_cpio((image / "initrd.img").read_bytes(), "--list").decode().split()


def contents(image):
    return {file.name: file.read_bytes() for file in image.iterdir()}


@given(st.dictionaries(st.text("abc", min_size=1), st.binary(), max_size=5))
def test_files_of_any_length_and_name_survive_the_archive(files):
    archive = cpio.archive(cpio.Entry(name, stat.S_IFREG, data) for name, data in files.items())
    assert gnu_cpio(archive, "--list").decode().split() == list(files)
    assert gnu_cpio(archive, "--to-stdout") == b"".join(files.values())


@pytest.mark.parametrize("lib", ["lib", "usr/lib"])
def test_holds_the_kernel_init_and_modules_not_built_in(build, package, image, init, lib):
    assert build(package(lib=lib)) == 0
    assert (image / "vmlinuz").read_text() == "kernel 6.12.1-amd64"
    assert set(names(image)) == {
        *("dev", "dev/console", "host", "init", "modules", "proc", "sys"),
        *("modules/00-virtio_net.ko", "modules/01-overlay.ko"),
        *("modules/disk", "modules/mesh", "modules/mesh/00-wireguard.ko"),
        *("modules/scratch", "modules/scratch/00-dm_crypt.ko"),
    }
    archive = (image / "initrd.img").read_bytes()
    assert gnu_cpio(archive, "--to-stdout", "init") == init.read_bytes()
    assert gnu_cpio(archive, "--to-stdout", "modules/00-*") == b"\0depends=\0"


def test_modules_stay_signed_for_a_kernel_that_insists(build, package, image):
    assert build(package(config="CONFIG_MODULE_SIG_FORCE=y\n")) == 0
    archive = (image / "initrd.img").read_bytes()
    assert gnu_cpio(archive, "--to-stdout", "modules/00-*").endswith(b"signature appended~\n")


def test_modules_come_once_and_after_those_they_need(build, package, image):
    modules = {
        "virtio_net.ko": "base,virtio_pci",
        "overlay.ko": "",
        "base.ko": "",
        "dm-verity.ko.xz": "dm-mod,base",
        "dm-mod.ko": "base",
        "unwanted.ko": "",
    }
    assert build(package(modules), "--module=dm_verity", "--module=dm-verity") == 0
    loaded = [name[11:-3] for name in sorted(names(image)) if name.startswith("modules/0")]
    assert loaded == ["base", "virtio_net", "overlay", "dm_mod", "dm_verity"]


def test_the_same_inputs_give_the_same_bytes(build, package, image, init):
    build(package())
    first = contents(image)
    os.utime(init, (1, 1))
    assert build(package()) == 0
    assert contents(image) == first


def test_everyone_can_read_it_whatever_the_umask(build, package, image):
    deb = package()
    umask = os.umask(0o077)
    try:
        build(deb)
    finally:
        os.umask(umask)
    paths = [image.parent, image, image / "vmlinuz", image / "initrd.img"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o755, 0o755, 0o644, 0o644]


@pytest.mark.parametrize("can_swap", [True, False])
def test_replacing_it_does_not_disturb_a_reader(build, package, image, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(builder, "_exchange", lambda *_: False)
    build(package())
    with (image / "vmlinuz").open() as reader:
        assert build(package(release="6.13.0")) == 0
        assert reader.read() == "kernel 6.12.1-amd64"
    assert (image / "vmlinuz").read_text() == "kernel 6.13.0"
    assert os.listdir(image.parent) == ["guest"]


def test_an_interrupted_replacement_keeps_the_old_image(build, package, image, monkeypatch):
    build(package())
    rename = Path.rename

    def interrupt(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(builder, "_exchange", lambda *_: False)
    monkeypatch.setattr(Path, "rename", interrupt)
    with pytest.raises(KeyboardInterrupt):
        builder.publish({"vmlinuz": b"newer"}, image)
    assert (image / "vmlinuz").read_text() == "kernel 6.12.1-amd64"


@pytest.mark.parametrize(
    ("release", "options", "cause"),
    [
        ("6.1.0-31-amd64", [], "guests need 6.6 or later"),
        ("6.13", ["--module=nonsense"], "has no module nonsense"),
        ("6.13", ["--init=/bin/ls"], "/bin/ls is not a static"),
        ("6.13", ["--init", __file__], "is not a static"),
        ("6.13", ["--kernel", __file__], "not a Debian format archive"),
        ("6.13", ["--kernel=absent.deb"], "absent.deb"),
    ],
)
def test_bad_input_is_named_and_keeps_the_old_image(
    build, package, image, capsys, release, options, cause
):
    build(package())
    before = contents(image)
    assert build(package(release=release), *options) == 1
    assert cause in capsys.readouterr().err
    assert contents(image) == before


def test_a_package_without_a_kernel_is_refused(build, tmp_path, capsys):
    (tmp_path / "meta/DEBIAN").mkdir(parents=True)
    (tmp_path / "meta/DEBIAN/control").write_text("Package: meta\nVersion: 1\nArchitecture: all\n")
    subprocess.run(["dpkg-deb", "--nocheck", "-b", "meta", "meta.deb"], cwd=tmp_path, check=True)
    assert build(tmp_path / "meta.deb") == 1
    assert "does not hold one kernel" in capsys.readouterr().err


def test_a_folder_with_other_files_is_left_alone(build, package, image, capsys):
    image.mkdir(parents=True)
    (image / "thesis.tex").write_text("years of work")
    assert build(package()) == 1
    assert "holds thesis.tex" in capsys.readouterr().err
    assert contents(image) == {"thesis.tex": b"years of work"}


def test_the_distributions_kernel_boots_into_init(build, image):
    kernels = CACHE / "kernel"
    if not any(kernels.glob("*.deb")):
        assert cli.main(["image", "download", str(kernels)]) == 0
    assert build(max(kernels.glob("*.deb"))) == 0
    qemu = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio"]
    qemu += ["-no-reboot", "-m", "256", "-kernel", "vmlinuz", "-initrd", "initrd.img"]
    qemu += ["-append", "console=ttyS0 quiet panic=-1 no_timer_check"]
    booted = subprocess.run(qemu, cwd=image, input=b"", capture_output=True, timeout=120)
    assert b"init ran" in booted.stdout
