"""Makes a bundle, and approves its manifest."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from slurm_tee_seal import age, archive, manifest, parts
from slurm_tee_seal.errors import require
from slurm_tee_seal.files import new_folder
from slurm_tee_seal.home import Home
from slurm_tee_seal.manifest import Manifest

MAX_SCRIPT = 4 * 1024 * 1024  # as Slurm's default
_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


@dataclass
class Job:
    script: Path
    image: Path
    system: Path
    expires: datetime
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    inputs: list[Path] = field(default_factory=list)
    data: list[tuple[str, Path]] = field(default_factory=list)
    recipient: str | None = None
    runs: int | None = None
    array: tuple[int, int] | None = None
    disk_scratch: bool = False
    nodes: int = 1


def _read_script(path: Path) -> bytes:
    with path.open("rb") as file:
        script = file.read(MAX_SCRIPT + 1)
    require(len(script) <= MAX_SCRIPT, f"{path} is over 4 MiB; give it as an --input, and call it")
    require(script.startswith(b"#!"), f"{path} must start with #! and its interpreter's path")
    require(not script.partition(b"\n")[0].endswith(b"\r"), f"{path} has DOS line breaks")
    return script


def _input_name(path: Path) -> str:
    return os.path.basename(os.path.abspath(path))


def _check(job: Job) -> None:
    names = [*map(_input_name, job.inputs), *(name for name, _ in job.data)]
    seen = {"", ".", ".."}
    for name in names:
        require(name not in seen and "/" not in name, f"{name!r} can't name an input, or names two")
        seen.add(name)
    require(job.nodes <= manifest.MAX_NODES, f"a job can have at most {manifest.MAX_NODES} nodes")
    most = manifest.MAX_PARTS - 2
    require(len(job.data) <= most, f"a job can have at most {most} data sets")
    require(job.expires > datetime.now(UTC), f"the expiry, {job.expires:%F %R %Z}, has passed")


def _members(job: Job, script: bytes, environment: dict[str, str]) -> Iterator[archive.Member]:
    settings = {
        "arguments": job.arguments,
        "environment": _ENVIRONMENT | environment | job.environment,
        "data": [name for name, _ in job.data],
    }
    text = json.dumps(settings, ensure_ascii=False)
    require(
        text == text.encode(errors="replace").decode(),
        "arguments, variables and the names of data sets must be UTF-8",
    )
    yield "job", None
    yield "input", None
    yield "job/settings.json", text.encode()
    yield "job/script", script
    for path in job.inputs:
        yield from archive.walk(f"input/{_input_name(path)}", path)


def pack(home: Home, job: Job, output: Path) -> Manifest:
    _check(job)
    script, broker = _read_script(job.script), home.broker()
    recipient = job.recipient or age.recipient_of(home.identity)
    age.check_recipient(recipient)
    image, environment = parts.load(job.image)
    require(image.kind == "verity", f"{job.image} is encrypted data, and no software image")
    shared = [job.image, *(folder for _, folder in job.data)]
    described = [parts.load(folder)[0] for folder in shared]
    for part in described:
        if part.kind == "age":
            home.key(part.digest)
    system = home.adopt_system(job.system)

    with new_folder(output) as draft:
        own = parts.encrypt(
            home, lambda: _members(job, script, environment), manifest.part_file(draft, 0)
        )
        for index, folder in enumerate(shared, start=1):
            target = os.path.relpath(folder.resolve() / parts.CONTENT, draft.resolve())
            manifest.part_file(draft, index).symlink_to(target)
        packed = Manifest(
            parts=(own, *described),
            system=system,
            recipient=recipient,
            broker=broker,
            broker_key=home.broker_key(),
            expires=job.expires.astimezone(UTC).isoformat(timespec="seconds"),
            runs=job.runs or (job.array[1] - job.array[0] + 1 if job.array else 1),
            array=job.array,
            disk_scratch=job.disk_scratch,
            nodes=job.nodes,
        )
        (draft / manifest.FILE).write_text(packed.text())
        home.approve(packed)
    return packed
