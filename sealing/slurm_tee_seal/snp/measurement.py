"""A system image, and the launch measurement of a guest that boots it."""

import hashlib
import struct
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sevsnpmeasure import guest, ovmf
from sevsnpmeasure.sev_mode import SevMode

from slurm_tee_seal.errors import SealError, parsing, require

FILES = ("cmdline", "firmware.fd", "initrd.img", "vmlinuz")
MAX_VCPUS = 4096
_SNP_ACTIVE = 0x1  # the only guest feature that KVM turns on unasked


class Shape(NamedTuple):
    """The guest says which it has. A lie only makes the measurement differ."""

    vcpus: int
    cpu_signature: int


def parse_shape(fields: dict[str, Any]) -> Shape:
    with parsing("the guest's shape"):
        shape = Shape(fields["vcpus"], fields["cpu_signature"])
    valid = all(type(number) is int for number in shape)
    valid = valid and 0 < shape.vcpus <= MAX_VCPUS and 0 <= shape.cpu_signature < 2**32
    require(valid, "the guest's shape is out of range")
    return shape


def _stand_in_firmware() -> bytes:
    """No code, only the tables that make a measurement cover the kernel's hashes."""

    def entry(guid: str, data: bytes) -> bytes:
        return data + struct.pack("<H", len(data) + 18) + uuid.UUID(guid).bytes_le

    hashes_page, size = 0x810000, 4096
    section = (hashes_page, 4096, ovmf.SectionType.SNP_KERNEL_HASHES.value)
    metadata = struct.pack("<4s6I", b"ASEV", 28, 1, 1, *section)
    entries = [
        entry(ovmf.OVMF.OVMF_SEV_META_DATA_GUID, struct.pack("<I", size)),
        entry(ovmf.OVMF.SEV_HASH_TABLE_RV_GUID, struct.pack("<2I", hashes_page, 1024)),
        entry(ovmf.OVMF.SEV_ES_RESET_BLOCK_GUID, struct.pack("<I", 0x800000)),
    ]
    footer = entry(ovmf.OVMF.OVMF_TABLE_FOOTER_GUID, b"".join(entries)) + bytes(32)
    return metadata.ljust(size - len(footer), b"\0") + footer


@dataclass(frozen=True)
class Boot:
    firmware: Path | None  # None for QEMU's own, which only emulation can use
    kernel: Path
    initrd: Path
    cmdline: str

    def measure(self, shape: Shape) -> bytes:
        with tempfile.NamedTemporaryFile() as stand_in:
            stand_in.write(_stand_in_firmware())
            stand_in.flush()
            files = map(str, (self.firmware or stand_in.name, self.kernel, self.initrd))
            try:
                return bytes(
                    guest.calc_launch_digest(
                        SevMode.SEV_SNP, *shape, *files, self.cmdline, _SNP_ACTIVE
                    )
                )
            except (RuntimeError, ValueError) as error:
                raise SealError(
                    f"{self.firmware} can't check a kernel's hashes; "
                    f"use OVMF's AmdSev build ({error})"
                ) from None


def boot_of(system: Path) -> Boot:
    require((system / "cmdline").exists(), f"{system} is no system image; see `stee image sealed`")
    firmware = system / "firmware.fd"
    return Boot(
        firmware if firmware.exists() else None,
        system / "vmlinuz",
        system / "initrd.img",
        (system / "cmdline").read_text(),
    )


def system_digest(system: Path) -> str:
    """What `sha256sum * | sha256sum` prints in the folder."""
    present = [name for name in FILES if (system / name).exists()]
    sums = [f"{hashlib.sha256((system / n).read_bytes()).hexdigest()}  {n}\n" for n in present]
    return hashlib.sha256("".join(sums).encode()).hexdigest()
