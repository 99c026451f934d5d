"""What an SEV job boots with: libvirt, QEMU, firmware, templates, the image and the group."""

import grp
import os
import re
import stat
import uuid
from pathlib import Path

from slurm_tee import paths
from slurm_tee.check.stamps import stamp_of
from slurm_tee.check.subject import Findings, Subject, error, warning
from slurm_tee.config.machine import dotted

_LIBVIRT = {"sev-snp": (10, 5)}
_OLDEST_LIBVIRT = (9, 0)
# QEMU is asked what it has, since distributions both add to a release and leave out of it.
_QEMU_OBJECTS = {"sev": "sev-guest", "sev-es": "sev-guest", "sev-snp": "sev-snp-guest"}
# Entries of the table at the end of OVMF: the reset block, and SNP's metadata.
_FIRMWARE_ENTRIES = {
    "sev": "96b582de-1fb2-45f7-baea-a366c55a082d",
    "sev-es": "00f771de-1a7e-4fcb-890e-68c77e2fb44e",
    "sev-snp": "dc886566-984a-4798-a75e-5585a7bf67cc",
}
_REBUILD = "install this release's slurm-tee-guest, or run `stee image build`"


def _libvirt(subject: Subject) -> Findings:
    library, version = subject.machine.libvirt, subject.machine.libvirt_version
    driver = "libvirt/connection-driver/libvirt_driver_qemu.so"
    if not library or not version or not (library.parent / driver).exists():
        yield error(
            "libvirt-missing",
            "libvirt's QEMU driver is not installed",
            "install libvirt-daemon-driver-qemu; no daemon of libvirt's need run",
        )
        return
    for protection in subject.real("sev") or ["a guest"]:
        if version < (least := _LIBVIRT.get(protection, _OLDEST_LIBVIRT)):
            yield error(
                "libvirt-old",
                f"libvirt is {dotted(version)}, and {protection} needs {dotted(least)}",
                "upgrade libvirt",
            )


def _qemu(subject: Subject) -> Findings:
    qemu = subject.machine.path(subject.site.guest["qemu"])

    def offers(kind: str, name: str) -> bool:
        return name in subject.machine.output(qemu, kind, "help").replace('"', " ").split()

    if not os.access(qemu, os.X_OK):
        yield error("qemu-missing", f"there is no {qemu}", "install QEMU, or set qemu in tee.conf")
        return
    for protection in subject.real("sev"):
        if not offers("-object", _QEMU_OBJECTS[protection]):
            yield error(
                "qemu-old",
                f"{qemu} has no {_QEMU_OBJECTS[protection]}, which {protection} needs",
                "install QEMU 9.1 or later",
            )
    if not offers("-device", "virtio-serial-pci"):
        yield error(
            "qemu-channel",
            f"{qemu} has no virtio-serial, which carries a guest's files and tasks",
            "install the distribution's full QEMU",
        )
    if subject.site.guest["network"] and not offers("-netdev", "user"):
        yield error(
            "qemu-network",
            f"{qemu} has no user-mode network",
            "install a QEMU built with libslirp, or set network = no in tee.conf",
        )


def _unreadable(file: Path) -> bool:
    """To QEMU, which has the id of a job's user and none of that user's groups."""
    if not file.is_file():
        return True
    real = file.resolve()
    closed = any(not folder.stat().st_mode & stat.S_IXOTH for folder in real.parents)
    return closed or not real.stat().st_mode & stat.S_IROTH


def _firmware(subject: Subject) -> Findings:
    if not (name := subject.site.guest["firmware"]):
        return
    file = subject.machine.path(name)
    if _unreadable(file):
        yield error(
            "firmware-missing",
            f"{file} is missing, or not everyone can read it",
            "install ovmf (edk2-ovmf), or set firmware in tee.conf",
        )
        return
    for protection in subject.real("sev"):
        if uuid.UUID(_FIRMWARE_ENTRIES[protection]).bytes_le not in file.read_bytes()[-4096:]:
            yield error(
                "firmware-unfit",
                f"{file} can't boot a guest under {protection}",
                "set firmware in tee.conf to an OVMF of 2022 or later, in one file",
            )


def _templates(subject: Subject) -> Findings:
    for name in ("guest", *subject.real("sev")):
        if _unreadable(file := Path(subject.site.guest["templates"], f"{name}.xml")):
            yield error(
                "template",
                f"{file} is missing, or not everyone can read it",
                f"copy it from {paths.DATA_DIR}/templates, which slurm-tee-node installs",
            )
        elif name == "guest" and b"${channels}/window" not in file.read_bytes():
            yield error(
                "template",
                f"{file} lacks the window, a disk that every guest needs",
                f"copy that disk from {paths.DATA_DIR}/templates/guest.xml",
            )


def _image(subject: Subject) -> Findings:
    folder = Path(subject.site.guest["image"])
    for file in filter(_unreadable, (folder / "vmlinuz", folder / "initrd.img")):
        yield error("image-missing", f"{file} is missing, or not everyone can read it", _REBUILD)
        return
    agent, node = stamp_of(folder / "initrd.img"), stamp_of(Path(paths.LIBEXEC_DIR, "node"))
    if not agent or (node and agent.protocol != node.protocol):
        yield error("image-unfit", f"{folder} has no agent that this node can talk to", _REBUILD)
    elif node and agent.release != node.release:
        yield warning(
            "image-old", f"{folder} is from {agent.release}, and the node {node.release}", _REBUILD
        )


def _group(name: str) -> Findings:
    try:
        members = grp.getgrnam(name).gr_mem
    except KeyError:
        yield error("group-missing", f"there is no group {name}", f"groupadd --system {name}")
        return
    if members:
        yield error(
            "group-members",
            f"the group {name}, which guards every guest's state, has members",
            f"remove them all: gpasswd --members '' {name}",
        )


def _host(subject: Subject) -> Findings:
    accounts = re.search(r"(?m)^(libvirt-qemu|qemu):", subject.machine.text("/etc/passwd"))
    if subject.site.guest["launch_as_root"] and not accounts:
        yield error(
            "libvirt-account",
            "with launch_as_root, libvirt does not start unless its own account exists",
            "adduser --system --group libvirt-qemu",
        )
    if "[never]" in subject.machine.text("/sys/kernel/mm/transparent_hugepage/enabled"):
        yield warning(
            "huge-pages",
            "transparent huge pages are off, which slows a guest's access to memory",
            "boot with transparent_hugepage=madvise, which leaves other programs as they are",
        )


def _scratch(subject: Subject) -> Findings:
    node = subject.slurm.node(subject.node)
    if not node or node.pairs.get("tmpdisk", "0") == "0":
        return
    folder = Path(subject.site.guest["scratch"]).resolve()
    mounts = dict(re.findall(r"(?m)^\S+ (\S+) (\S+)", subject.machine.text("/proc/mounts")))
    kinds = (mounts[str(part)] for part in (folder, *folder.parents) if str(part) in mounts)
    if not folder.is_dir() or next(kinds, "") == "tmpfs":
        yield warning(
            "scratch",
            f"the node has a TmpDisk, but {folder} is not a folder on a disk, as --tmp needs",
            "set scratch in tee.conf to a folder on a local disk",
        )


def check(subject: Subject) -> Findings:
    if subject.protections("sev"):
        for part in (_libvirt, _qemu, _firmware, _templates, _image, _host, _scratch):
            yield from part(subject)
        yield from _group(subject.site.guest["group"])
