"""What the sgx partition needs: an engine, an image, and a stand-in for the device."""

import hashlib
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

from labkit.layout import CACHE, Layout

APPTAINER = CACHE / "apptainer/bin/apptainer"

_PROGRAM = Path(__file__).with_name("enclave.c")
_PACKAGES = ("bash", "coreutils", "dash", "findutils", "grep", "hostname", "mawk", "sed")


def _output(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def default_image(lab: Layout) -> Path:
    return lab.root / "image"


def settings(lab: Layout) -> dict[str, str]:
    """For tee.conf. Debian has Podman, and contrib/setup adds Apptainer where it can."""
    engine = f"engine_path = {APPTAINER}" if APPTAINER.exists() else "engine = podman"
    return {"engine": engine, "image": str(default_image(lab))}


def _copy_userland(root: Path) -> None:
    """The machine's own shell and basic tools, with their libraries."""
    for folder in ("bin", "lib", "lib64"):
        (root / "usr" / folder).mkdir(parents=True)
        (root / folder).symlink_to(f"usr/{folder}")
    listed = _output("dpkg-query", "--listfiles", *_PACKAGES)
    programs = [*re.findall(r"^(?:/usr)?/bin/.+", listed, re.MULTILINE), "/bin/sh", "/usr/bin/awk"]
    # ldd fails for the scripts among them, and still lists the others.
    needs = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for path in {*programs, *re.findall(r"(/\S+) \(0x", needs)}:
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)


def build_image(lab: Layout) -> None:
    """A root folder that bears the marks of a SCONE image signed for production, and is none."""
    root = default_image(lab)
    stamp = root / "etc/lab-image"
    digest = hashlib.sha256(Path(__file__).read_bytes() + _PROGRAM.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    shutil.rmtree(root, ignore_errors=True)
    _copy_userland(root)
    for folder in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    _output("cc", "-std=gnu23", "-O2", "-pthread", "-o", root / "usr/bin/enclave", _PROGRAM)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "etc/sgx-musl.conf").write_text("Q 1\ne -1 0 0\ns -1 0 0\n")
    (root / "etc/scone-production").touch()
    stamp.write_text(digest)


def mount_devices() -> None:
    """Gives the lab a /dev of its own, in which /dev/sgx_enclave is a second /dev/zero."""
    own = Path("/run/dev")
    _output("mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", own)
    _output("cp", "--archive", "--one-file-system", "/dev/.", own)
    _output("mount", "--rbind", "/dev/pts", own / "pts")
    # Engines mount a SIF file through FUSE, which udev opens to all on an ordinary node.
    for name, mode, number in ("sgx_enclave", 0o600, (1, 5)), ("fuse", 0o666, (10, 229)):
        (own / name).unlink(missing_ok=True)
        os.mknod(own / name, stat.S_IFCHR, os.makedev(*number))
        (own / name).chmod(mode)
    _output("mount", "--move", own, "/dev")
    own.rmdir()
