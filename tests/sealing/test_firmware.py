"""OVMF's AmdSev build boots the system image, and nothing else, given the image's hash table.

On real hardware QEMU writes that table, and the processor measures it. Here QEMU only loads it.
"""

import contextlib
import select
import socket
import struct
import subprocess
import time

import pytest
from sevsnpmeasure.ovmf import OVMF
from sevsnpmeasure.sev_hashes import SevHashes

from labkit.layout import CACHE, CHECKOUT
from sealing.cluster import kernel_package
from slurm_tee.image import sealed
from slurm_tee_seal.carrier import Message
from slurm_tee_seal.snp import measurement

pytestmark = [pytest.mark.slow, pytest.mark.debian13, pytest.mark.timeout(1200)]


@pytest.fixture
def firmware():
    kept = CACHE / "OVMF.amdsev.fd"
    if not kept.exists():
        subprocess.run([CHECKOUT / "sealing/build-firmware", kept], check=True)
    return kept


@contextlib.contextmanager
def booted(boot, table):
    """Yields the guest's port."""
    address = OVMF(boot.firmware).sev_hashes_table_gpa()
    near, far = socket.socketpair()
    argv = ["qemu-system-x86_64", "-M", "q35,smm=off", "-cpu", "EPYC-Milan", "-m", "512"]
    argv += ["-nodefaults", "-display", "none", "-no-reboot", "-bios", boot.firmware]
    argv += ["-kernel", boot.kernel, "-initrd", boot.initrd, "-append", boot.cmdline]
    argv += ["-device", f"loader,file={table},addr={address},force-raw=on"]
    argv += ["-device", "virtio-serial-pci,disable-legacy=on,iommu_platform=on"]
    argv += ["-chardev", f"socket,id=port,fd={far.fileno()}"]
    argv += ["-device", "virtserialport,chardev=port,nr=1"]
    with near, subprocess.Popen(argv, pass_fds=[far.fileno()]) as qemu:
        far.close()
        try:
            yield near
        finally:
            qemu.kill()


def test_the_firmware_boots_only_the_files_whose_hashes_are_measured(firmware, tmp_path):
    sealed.build_system(kernel_package(), firmware, CHECKOUT, tmp_path / "system")
    boot = measurement.boot_of(tmp_path / "system")
    table = tmp_path / "table"
    table.write_bytes(SevHashes(boot.kernel, boot.initrd, boot.cmdline).construct_table())
    (tmp_path / "initrd").write_bytes(boot.initrd.read_bytes() + bytes(4))
    others = [
        measurement.Boot(boot.firmware, boot.kernel, tmp_path / "initrd", boot.cmdline),
        measurement.Boot(boot.firmware, boot.kernel, boot.initrd, f"{boot.cmdline} nokaslr"),
    ]
    shapes = [measurement.Shape(vcpus, 0xA00F11) for vcpus in (1, 2)]
    assert len({each.measure(shape) for each in [boot, *others] for shape in shapes}) == 6

    with contextlib.ExitStack() as stack:
        started = time.monotonic()
        *bad, good = (stack.enter_context(booted(each, table)) for each in [*others, boot])
        good.settimeout(200)
        assert good.recv(8, socket.MSG_WAITALL) == struct.pack("<II", Message.REPORT, 64)
        # The firmware stops without a word, so the others get as long again.
        spoke = select.select(bad, [], [], time.monotonic() - started)[0]
        assert [port.recv(8) for port in spoke] == [b""] * len(spoke)
