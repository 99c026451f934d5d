"""Replaces a file that other programs read, so that they see the old one or the new, whole."""

import os
import tempfile
from pathlib import Path


def publish(file: Path, content: bytes, *, durable: bool = True, private: bool = False) -> None:
    """The readers run as other users, so the modes don't follow the umask.

    A private file is for the folder's owner alone, even where root does the writing.
    """
    if not file.parent.is_dir():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.parent.chmod(0o755)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with open(descriptor, "wb") as stream:
            os.fchmod(descriptor, 0o600 if private else 0o644)
            if private and os.geteuid() == 0:
                os.fchown(descriptor, file.parent.stat().st_uid, -1)
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(descriptor)
        os.replace(draft, file)
    except BaseException:
        os.unlink(draft)
        raise
