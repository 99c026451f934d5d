"""Small documents that may be hostile, and folders that appear whole or not at all."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slurm_tee_seal.errors import require

FORMAT = 1
MAX_DOCUMENT = 64 * 1024


def read_small(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_DOCUMENT + 1)
    require(len(data) <= MAX_DOCUMENT, f"{path} is over {MAX_DOCUMENT // 1024} KiB")
    return data


def versioned(text: str | bytes, what: object) -> dict[str, Any]:
    """The fields of a JSON document of ours, without its format."""
    fields: dict[str, Any] = json.loads(text)
    found = fields.pop("format")
    require(found == FORMAT, f"{what} has format {found!r:.20}; use a later release of slurm-tee")
    return fields


def canonical(value: object) -> bytes:
    """JSON as RFC 8785 writes it, for values made of ASCII strings."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sync_folder(path: Path) -> None:
    """Until then, a crash can undo a rename in it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # a file system that can't sync a folder
            raise
    finally:
        os.close(descriptor)


def write_durably(path: Path, text: str) -> None:
    """For the owner alone. A key that is lost takes its data with it, hence the fsync."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    with open(descriptor, "w") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    os.replace(draft, path)
    sync_folder(path.parent)


@contextmanager
def new_folder(path: Path, mode: int = 0o777) -> Iterator[Path]:
    require(not os.path.lexists(path), f"{path} exists already; name a new folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{os.urandom(6).hex()}")
    draft.mkdir(mode)
    try:
        yield draft
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
