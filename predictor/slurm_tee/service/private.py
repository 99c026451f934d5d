"""Files in the service's folder that other users must not read."""

import os
import tempfile
from pathlib import Path

from slurm_tee.publish import publish


def publish_private(file: Path, content: bytes, *, durable: bool = True) -> None:
    """For the folder's owner alone. That is slurmctld's user, even where root does the writing."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as closed:
        draft = Path(closed, file.name)
        publish(draft, content, durable=durable)
        draft.chmod(0o600)
        if os.geteuid() == 0:
            os.chown(draft, file.parent.stat().st_uid, -1)
        draft.replace(file)
