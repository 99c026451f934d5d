"""Mistakes that an owner can make, and the making of images."""

import os
import pty
import shutil
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from labkit.layout import CHECKOUT
from sealing import rig
from slurm_tee_seal import manifest, parts
from slurm_tee_seal.errors import SealError
from slurm_tee_seal.home import Home


@pytest.mark.parametrize(
    ("script", "options", "words"),
    [
        ("#!/bin/sh\r\n", [], "DOS line breaks"),
        ("true", ["--input", "missing"], "No such file"),
        ("true", ["--input", "a/x", "--input", "b/x"], "names two"),
        ("true", ["--input", "pipe"], "neither a file nor a folder"),
        ("true", ["--input", "loop"], "a link to a folder that holds it"),
        ("true", ["--input", "home"], "holds the owner's keys"),
        ("true", ["--input", "home/identity.txt"], "holds the owner's keys"),
        ("true", ["--input", "."], "the output is inside an input"),
        ("true", ["--data", "a/b=a"], "can't name an input"),
        ("true", ["--data", "d=a"], "was not made by"),
        ("true", ["--env", "UNSET_IN_THIS_TEST"], "is not set"),
        ("true", ["--recipient", "age1nonsense"], "malformed recipient"),
        ("true", ["--recipient", "me@example.org"], "must be a public key"),
        ("true", ["--expires", "2020-01-01"], "has passed"),
        ("true", ["--expires", "01/02/2031"], "is not like"),
        ("true", ["--runs", "0"], "not a number from 1"),
        ("true", ["--array", "5-4"], "not FIRST-LAST"),
        ("true", ["--system", "a"], "is no system image"),
        ("true", ["--home", "a"], "run `stee-seal init`"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(site, tmp_path, monkeypatch, script, options, words):
    owner = rig.Owner(tmp_path, site)
    monkeypatch.chdir(tmp_path)
    for folder in ("a", "loop"):
        os.mkdir(folder)
    os.mkfifo("pipe")
    os.symlink(".", "loop/again")
    done, bundle = owner.try_pack(script, *options)
    assert done.status in (1, 2)
    assert words in done.stderr
    assert not bundle.exists()
    assert not [*tmp_path.glob(".partial*"), *owner.home.glob("approved/*")]


def test_nothing_is_overwritten_and_the_home_is_private(owner, site):
    before = (owner.home / "identity.txt").read_text()
    assert "exists already" in rig.seal("init", "--home", owner.home).stderr
    assert "exists already" in rig.seal("image", site.root, "-o", owner.pack()).stderr
    assert (owner.home / "identity.txt").read_text() == before
    assert owner.home.stat().st_mode & 0o077 == 0


def test_the_names_of_a_home_and_a_key_are_synced_to_disk(tmp_path, monkeypatch):
    synced = []

    def note(descriptor):
        if os.path.isdir(descriptor):
            synced.extend(os.listdir(descriptor))

    monkeypatch.setattr(os, "fsync", note)
    rig.must_seal("init", "--home", tmp_path / "home")
    Home(tmp_path / "home").keep_key("0" * 64, "key")
    assert {"home", "identity.txt", "0" * 64} <= set(synced)


@pytest.mark.parametrize("command", [["image"], ["data", "--public"]])
@pytest.mark.parametrize("source", ["all", "link", "all/deep/home", "all/deep/home/keys"])
def test_no_home_leaves_unencrypted(tmp_path, command, source):
    rig.must_seal("init", "--home", tmp_path / "all/deep/home")
    (tmp_path / "link").symlink_to("all")
    done = rig.seal(*command, tmp_path / source, "-o", tmp_path / "out")
    assert (done.status, "holds the owner's keys" in done.stderr) == (1, True)
    assert sorted(os.listdir(tmp_path)) == ["all", "link"]


def test_pack_prints_the_digest_of_the_system_image(owner, site):
    by_hand = subprocess.check_output("sha256sum * | sha256sum", shell=True, cwd=site.system)
    assert f"system: {by_hand.split()[0].decode()}\n" in owner.try_pack("true")[0].stdout


def test_firmware_that_cannot_check_the_kernel_is_refused(owner, site):
    system = shutil.copytree(site.system, owner.new("system"))
    shutil.copy("/usr/share/ovmf/OVMF.fd", system / "firmware.fd")
    assert "use OVMF's AmdSev build" in owner.try_pack("true", "--system", system)[0].stderr


def test_a_manifest_whose_line_ends_were_changed_says_so(owner):
    file = owner.pack() / manifest.FILE
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(SealError, match="changed after it was packed"):
        manifest.load(file.parent)


def test_the_command_shows_progress_on_a_terminal(owner, site):
    near, far = pty.openpty()
    termios.tcsetwinsize(far, (24, 80))
    argv = ["-m", "slurm_tee_seal", "data", "--home", owner.home, site.root, "-o", owner.new("d")]
    subprocess.run([sys.executable, *argv], cwd=CHECKOUT / "sealing", stderr=far, check=True)
    os.close(far)
    shown = b""
    with suppress(OSError), open(near, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"encrypting: 100%" in shown


def listing(image):
    part, content = parts.load(image)[0], image / "content"
    layout = [f"--hash-offset={part.size}", f"--data-blocks={part.size // 4096}"]
    verify = ["veritysetup", "verify", "--no-superblock", "--salt=-", *layout]
    subprocess.run([*verify, content, content, part.digest], check=True)
    return subprocess.check_output(["unsquashfs", "-lln", content], text=True)


def test_the_same_folder_gives_the_same_image(site, tmp_path):
    rig.must_seal("image", site.root, "-o", tmp_path / "again")
    assert parts.load(tmp_path / "again") == parts.load(site.image)
    assert all(" 1000/1000 " in line for line in listing(site.image).splitlines())


def test_a_container_image_keeps_its_files_and_variables(site, tmp_path, monkeypatch):
    paths = f'graphroot = "{tmp_path}/graph"\nrunroot = "/run/seal-test-{os.getpid()}"'
    (tmp_path / "storage.conf").write_text(f'[storage]\ndriver = "vfs"\n{paths}\n')
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    subprocess.run(["tar", "-C", site.root, "-cf", tmp_path / "root.tar", "."], check=True)
    try:
        argv = ["podman", "import", "--change", "ENV=TOOL=/opt/t", tmp_path / "root.tar", "tool"]
        subprocess.run(argv, check=True)
        rig.must_seal("image", "podman:localhost/tool", "-o", tmp_path / "image")
        assert subprocess.check_output(["podman", "ps", "--all", "--quiet"]) == b""
    finally:
        shutil.rmtree(f"/run/seal-test-{os.getpid()}", ignore_errors=True)
    assert "/usr/bin/bash" in listing(tmp_path / "image")
    assert parts.load(tmp_path / "image")[1]["TOOL"] == "/opt/t"
