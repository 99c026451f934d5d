"""Tar streams, written and read in constant memory. tarfile handles the headers."""

import errno
import os
import stat
import sys
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import Any

from slurm_tee_seal.age import CHUNK, write_all
from slurm_tee_seal.errors import SealError, parsing, require

MAX_HEADER = 64 * 1024
Member = tuple[str, Path | bytes | None]  # None for a bare folder


def _copy(source: FileIO, target: FileIO, size: int) -> int:
    """One of the two is a pipe. Returns how much was missing."""
    if hasattr(os, "splice"):
        try:
            while size and (moved := os.splice(source.fileno(), target.fileno(), size)):
                size -= moved
        except OSError as error:
            if error.errno != errno.EINVAL:  # a file system that can't splice
                raise
    while size and (data := source.read(min(size, CHUNK))):
        write_all(target, data)
        size -= len(data)
    return size


def walk(name: str, path: Path, above: tuple[Path, ...] = ()) -> Iterator[Member]:
    """A file, or a folder and all in it. Links are followed: the guest lacks their targets."""
    yield name, path
    if path.is_dir():
        real = path.resolve()
        require(real not in above, f"{path} is a link to a folder that holds it")
        for child in sorted(os.listdir(path)):
            yield from walk(f"{name}/{child}", path / child, (*above, real))


def _put(out: FileIO, name: str, content: Path | bytes | None) -> None:
    info = tarfile.TarInfo(name)
    if not isinstance(content, Path):
        info.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
        info.size, info.mode = len(content or b""), 0o755
        write_all(out, info.tobuf(tarfile.GNU_FORMAT) + (content or b"") + bytes(-info.size % 512))
        return
    status = content.stat()
    info.mtime, info.mode = int(status.st_mtime), 0o755 if status.st_mode & 0o100 else 0o644
    if stat.S_ISDIR(status.st_mode):
        info.type = tarfile.DIRTYPE
        write_all(out, info.tobuf(tarfile.GNU_FORMAT))
        return
    require(stat.S_ISREG(status.st_mode), f"{content} is neither a file nor a folder")
    info.size = status.st_size
    with FileIO(content) as file:
        write_all(out, info.tobuf(tarfile.GNU_FORMAT))
        whole = _copy(file, out, info.size) == 0 and not file.read(1)
    require(whole, f"{content} changed its size while it was being read")
    write_all(out, bytes(-info.size % 512))


def write(members: Iterable[Member], out: FileIO) -> None:
    for name, content in members:
        _put(out, name, content)
    write_all(out, bytes(1024))


class _Headers:
    """What tarfile reads from. It buffers nothing, so contents can go around it."""

    def __init__(self, pipe: FileIO) -> None:
        self.pipe = pipe
        self.position = 0
        self.last = b""

    def tell(self) -> int:
        return self.position

    def seek(self, _position: int) -> None:
        raise SealError("the archive has an entry whose size is wrong")

    def read(self, size: int) -> bytes:
        require(0 <= size <= MAX_HEADER, "the archive has an oversized header")
        data = b""
        while len(data) < size:
            more = self.pipe.read(size - len(data))
            require(more, "the archive ends too early")
            data += more
        self.position += size
        self.last = data
        return data


def _entries(headers: _Headers) -> Iterator[tarfile.TarInfo]:
    file: Any = headers
    try:
        with parsing("the archive"), tarfile.TarFile(fileobj=file) as archive:
            for entry in archive:
                vars(archive)["members"].clear()
                yield entry
    except tarfile.TarError as error:
        raise SealError(f"the archive is malformed: {error}") from None
    # tarfile takes a header that it can't read for the end.
    require(not any(headers.last), "the archive has a malformed header")


def _leads_out(entry: tarfile.TarInfo) -> bool:
    """A `..` after a name could climb out of another link's target, so it counts as well."""
    target = PurePosixPath(entry.linkname)
    ups = target.parts.count("..")
    depth = len(PurePosixPath(entry.name).parts) - 1
    return target.is_absolute() or ups > depth or ".." in target.parts[ups:]


def extract(pipe: FileIO, folder: Path) -> list[str]:
    """Fills an empty folder. Returns a note for each entry that it left out."""
    headers, links, notes = _Headers(pipe), [], []
    for entry in _entries(headers):
        name = PurePosixPath(entry.name)
        require(
            not name.is_absolute() and ".." not in name.parts and "\0" not in entry.name,
            f"the archive's path {entry.name!r} leaves its folder",
        )
        require(0 <= entry.size <= sys.maxsize, f"the size of {entry.name!r} is malformed")
        require("\0" not in entry.linkname, f"the target of {entry.name!r} is malformed")
        path = folder / name
        if entry.isdir():
            path.mkdir(exist_ok=True)
        elif entry.isreg() and not entry.issparse():
            mode = 0o777 if entry.mode & 0o100 else 0o666
            with FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                require(_copy(pipe, file, entry.size) == 0, "the archive ends too early")
            headers.position += entry.size
            headers.read(-entry.size % 512)
            with suppress(OverflowError, ValueError):
                os.utime(path, (entry.mtime, entry.mtime))
        elif entry.issym() and not _leads_out(entry):
            require(path.parent.is_dir(), f"the archive has no folder for {entry.name!r}")
            links.append((path, entry.linkname))
        elif entry.issym():
            notes.append(f"{entry.name!r}, a link to {entry.linkname!r}, outside the results")
        else:
            require(entry.isfifo(), f"{entry.name!r} is no file, folder or symbolic link")
            notes.append(f"{entry.name!r}, a named pipe")
    # Last, and only into real folders, so that nothing is ever written through a link.
    for path, target in links:
        path.symlink_to(target)
    return notes
