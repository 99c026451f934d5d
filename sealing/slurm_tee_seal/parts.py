"""What many bundles can share: software images, public data and encrypted data sets.

Each is a folder with `content`, which goes to the cluster, and `part.json`, which describes it.
"""

import dataclasses
import json
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Never

from tqdm import tqdm

from slurm_tee_seal import age, archive, programs
from slurm_tee_seal.errors import parsing, require
from slurm_tee_seal.files import FORMAT, new_folder, read_small, versioned
from slurm_tee_seal.home import Home, refuse_homes
from slurm_tee_seal.manifest import Part

CONTENT = "content"
BLOCK = 4096
JOB_USER = "1000"  # as in guest/sealed/stage.h


def progress_bar(what: str, total: int) -> "tqdm[Never]":
    """On stderr, where that is a terminal."""
    return tqdm(desc=what, total=total, unit="B", unit_scale=True, unit_divisor=1024, disable=None)


def _describe(folder: Path, part: Part, environment: Iterable[str] = ()) -> None:
    fields = {"format": FORMAT, "part": dataclasses.asdict(part), "environment": [*environment]}
    (folder / "part.json").write_text(json.dumps(fields, indent=1) + "\n")


def load(folder: Path) -> tuple[Part, dict[str, str]]:
    """The part, and the variables that its container image sets."""
    file = folder / "part.json"
    require(file.exists(), f"{folder} was not made by `stee-seal image` or `stee-seal data`")
    with parsing(file):
        fields = versioned(read_small(file), file)
        return Part(**fields["part"]), dict(each.split("=", 1) for each in fields["environment"])


def encrypt(home: Home, members: Callable[[], Iterable[archive.Member]], target: Path) -> Part:
    """With a key of its own, which stays in the home. Not even its public half leaves."""
    total, keys = 0, home.path.resolve()
    for _, content in members():
        if isinstance(content, Path):
            real = content.resolve()
            require(real != target.parent.resolve(), "the output is inside an input")
            require(not real.is_relative_to(keys), f"{content} holds the owner's keys")
            total += content.stat().st_size
    key = age.new_key()
    with progress_bar("encrypting", total) as bar:
        digest = age.encrypt(
            lambda out: archive.write(members(), out), key.recipient, target, bar.update
        )
    home.keep_key(digest, key.identity)
    return Part("age", digest, target.stat().st_size)


def make_encrypted(home: Home, source: Path, output: Path) -> None:
    require(source.is_dir(), f"{source} is no folder; a data set is made from one")
    with new_folder(output) as draft:
        _describe(draft, encrypt(home, lambda: archive.walk(".", source), draft / CONTENT))


def _squash(source: Path | IO[bytes], folder: Path) -> Part:
    """From a folder or a tar stream. The job's user owns every file, and so can read it."""
    content = folder.absolute() / CONTENT
    options = ["-comp", "zstd", "-Xcompression-level", "3", "-no-xattrs", "-exit-on-error"]
    options += ["-force-uid", JOB_USER, "-force-gid", JOB_USER, "-mkfs-time", "0", "-quiet"]
    if isinstance(source, Path):
        require(
            not content.resolve().is_relative_to(source.resolve()), "the output is in the input"
        )
        refuse_homes(source)
        programs.run("mksquashfs", source.resolve(), content, *options)
    else:
        programs.run(
            "mksquashfs", "-", content, "-tar", "-root-mode", "755", *options, stdin=source
        )
    size = content.stat().st_size
    layout = [f"--data-block-size={BLOCK}", f"--hash-block-size={BLOCK}", f"--hash-offset={size}"]
    layout += [f"--data-blocks={size // BLOCK}", "--no-superblock", "--hash=sha256", "--salt=-"]
    printed = programs.run("veritysetup", "format", *layout, content, content)
    return Part("verity", re.findall(r"Root hash:\s+(\w{64})", printed)[0], size)


def make_public(source: Path, output: Path) -> None:
    require(source.is_dir(), f"{source} is no folder; a data set is made from one")
    with new_folder(output) as draft:
        _describe(draft, _squash(source, draft))


def _from_engine(engine: str, reference: str, folder: Path) -> None:
    container = programs.run(engine, "create", "--", reference, "true").strip()
    try:
        (details,) = json.loads(programs.run(engine, "image", "inspect", "--", reference))
        argv = [programs.find(engine), "export", container]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as export:
            assert export.stdout
            part = _squash(export.stdout, folder)
            export.stdout.read()
        require(export.returncode == 0, f"{engine} could not export {reference}")
        _describe(folder, part, details["Config"].get("Env") or ())
    finally:
        programs.run(engine, "rm", container)


def make_image(source: str, output: Path) -> None:
    engine, _, reference = source.partition(":")
    with new_folder(output) as draft:
        if engine in ("podman", "docker") and reference:
            _from_engine(engine, reference.removeprefix("//"), draft)
        else:
            require(
                Path(source).is_dir(),
                f"{source} is not a root folder, podman:IMAGE or docker:IMAGE; "
                "`apptainer build --sandbox` makes a root folder of a .sif file",
            )
            _describe(draft, _squash(Path(source), draft))
