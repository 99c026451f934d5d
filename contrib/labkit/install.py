"""Builds a copy of the checkout, and installs it in the lab with a guest image."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from labkit import sgx
from labkit.layout import CACHE, CHECKOUT, VENV, LabError, Layout


def _run(*argv: str | Path, cwd: Path | None = None) -> str:
    path = {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin"}
    done = subprocess.run(argv, cwd=cwd, env=os.environ | path, capture_output=True, text=True)
    if done.returncode != 0:
        raise LabError(f"{argv[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _copy_checkout(lab: Layout) -> bool:
    """Says whether anything changed. Compares contents, so make is right after any checkout."""
    filters = ["--exclude=.git", "--filter=:- .gitignore"]
    options = ["-rlp", "--chmod=a+rX,go-w", "--checksum", "--delete-after", "--itemize-changes"]
    changes = _run("rsync", *options, *filters, f"{CHECKOUT}/", lab.source)
    # make alone would miss new helper scripts of automake's, and trip over a source that is gone.
    if re.search(r"\.(ac|am|mk)$", changes, re.MULTILINE) and lab.build.exists():
        shutil.rmtree(lab.build)
    return bool(changes)


def _make(lab: Layout) -> None:
    lab.build.mkdir(exist_ok=True)
    if not (lab.build / "Makefile").exists():
        _run("autoreconf", "--install", cwd=lab.source)
        _run(
            lab.source / "configure",
            f"--prefix={lab.prefix}",
            f"--sysconfdir={lab.conf_dir.parent}",
            f"--localstatedir={lab.state_dir.parents[1]}",
            "--runstatedir=/run",
            f"PYTHON={VENV}/bin/python",
            "CFLAGS=-O2",
            cwd=lab.build,
        )
    _run("make", f"-j{len(os.sched_getaffinity(0))}", "install", cwd=lab.build)


def _kernel_package(lab: Layout) -> Path:
    folder = CACHE / "kernel"
    with (CACHE / "kernel.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*.deb")):
            print("lab: downloading the guest's kernel", file=sys.stderr)
            _run(lab.stee, "image", "download", folder)
    return max(folder.glob("*.deb"))


def _build_image(lab: Layout) -> None:
    package = _kernel_package(lab)
    inputs = [lab.libexec_dir / "agent", *sorted(lab.lib_dir.glob("python/slurm_tee/image/*.py"))]
    digest = hashlib.sha256(b"".join([bytes(package), *map(Path.read_bytes, inputs)])).hexdigest()
    stamp = lab.root / "image.stamp"
    if not stamp.exists() or stamp.read_text() != digest:
        _run(lab.stee, "image", "build", "--kernel", package)
        stamp.write_text(digest)


def install(lab: Layout) -> bool:
    """Brings the installation up to date, and says whether it had to."""
    stamp = lab.root / "install.stamp"
    was_installed = stamp.exists()
    stamp.unlink(missing_ok=True)
    changed = _copy_checkout(lab) or not was_installed
    if changed:
        print("lab: building", file=sys.stderr)
        _make(lab)
        _build_image(lab)
        sgx.build_image(lab)
    stamp.touch()
    return changed
