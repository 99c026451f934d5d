"""Assembles the image folder, and puts it in place."""

import ctypes
import os
import stat
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

from slurm_tee.errors import UserError
from slurm_tee.image import cpio, kernel

MODULES = ("virtio_pci", "virtio_console", "fuse", "virtio_net", "overlay")
# Loaded only by a job that needs them. No module names the ciphers that it uses.
MODULE_GROUPS = {
    "disk": ("virtio_blk",),
    "scratch": ("aesni_intel", "xts", "dm_crypt", "crc32c_generic?", "ext4"),
    "mesh": ("wireguard",),
}
_FILES = {"vmlinuz", "initrd.img"}
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_PT_INTERP = 3


def _is_static(program: bytes) -> bool:
    if not program.startswith(b"\x7fELF\x02"):
        return False
    try:
        table, size, count = struct.unpack_from("<32xQ14xHH", program)
        kinds = [struct.unpack_from("<I", program, table + n * size)[0] for n in range(count)]
    except (struct.error, OverflowError):
        return False
    return _PT_INTERP not in kinds


def _module_entries(folder: str, modules: dict[str, bytes]) -> list[cpio.Entry]:
    width = max(2, len(str(len(modules))))
    return [cpio.Entry(folder, stat.S_IFDIR | 0o755)] + [
        cpio.Entry(f"{folder}/{number:0{width}}-{name}.ko", stat.S_IFREG | 0o644, code)
        for number, (name, code) in enumerate(modules.items())
    ]


def initramfs(init: bytes, modules: dict[str, bytes], **groups: dict[str, bytes]) -> bytes:
    folders = ("dev", "host", "proc", "sys")
    entries = [cpio.Entry(name, stat.S_IFDIR | 0o755) for name in folders]
    entries.append(cpio.Entry("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)))
    entries.append(cpio.Entry("init", stat.S_IFREG | 0o755, init))
    entries += _module_entries("modules", modules)
    for group, members in groups.items():
        entries += _module_entries(f"modules/{group}", members)
    return cpio.archive(entries)


def _exchange(first: Path, second: Path) -> bool:
    renameat2 = ctypes.CDLL(None).renameat2
    return bool(renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)


def _replace_in_two_steps(new: Path, output: Path, aside: Path) -> None:
    try:
        if output.exists():
            output.rename(aside)
        new.rename(output)
    finally:
        if aside.exists() and not output.exists():
            aside.rename(output)


def replaceable(output: Path, own: set[str]) -> Path:
    output = output.resolve()
    if output.exists() and (others := set(os.listdir(output)) - own):
        raise UserError(
            f"{output} holds {min(others)}, which replacing the image would delete; "
            "give the image a folder of its own"
        )
    return output


def publish(files: dict[str, bytes], output: Path) -> None:
    """Replaces the whole folder in one step, since modules fit only their own kernel."""
    umask = os.umask(0o022)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".image-") as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            for name, data in files.items():
                with (new / name).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            if not _exchange(new, output):
                # There is no image yet, or the file system is one that can't swap, such as NFS.
                _replace_in_two_steps(new, output, Path(scratch, "old"))
    finally:
        os.umask(umask)


def build(package: Path | None, init: Path, modules: Iterable[str], output: Path) -> str:
    """Builds from the package, or from a download. Returns the kernel's release."""
    output = replaceable(output, _FILES)
    program = init.read_bytes()
    if not _is_static(program):
        raise UserError(f"{init} is not a static 64-bit program, so a guest could not start it")
    with tempfile.TemporaryDirectory() as scratch:
        linux = kernel.Kernel(package or kernel.download(Path(scratch)), Path(scratch, "tree"))
        groups = {group: linux.modules(names) for group, names in MODULE_GROUPS.items()}
        initrd = initramfs(program, linux.modules([*MODULES, *modules]), **groups)
        publish({"vmlinuz": linux.image.read_bytes(), "initrd.img": initrd}, output)
    return linux.release
