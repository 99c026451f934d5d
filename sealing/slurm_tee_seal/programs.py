"""The outside programs that do the cryptography and make the file systems."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import IO

from slurm_tee_seal.errors import SealError, require

_PACKAGES = {"age-keygen": "age", "mksquashfs": "squashfs-tools", "veritysetup": "cryptsetup-bin"}


def find(name: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not found:
        raise SealError(f"{name} is missing; install the package {_PACKAGES.get(name, name)}")
    return found


def run(name: str, *arguments: str | Path, stdin: IO[bytes] | None = None) -> str:
    """What the program prints. It must succeed."""
    done = subprocess.run(
        [find(name), *arguments],
        stdin=stdin or subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
    )
    require(done.returncode == 0, f"{name} failed: {done.stderr.strip()}")
    return done.stdout
