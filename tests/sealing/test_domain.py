"""The sealed domain for real hardware, as libvirt 11 reads it."""

import base64
import json
import xml.etree.ElementTree as ET

import pytest

from node.test_domains import SCHEMA, command_line, domain, values


@pytest.fixture
def system(lab):
    folder = lab.folder()
    (folder / "cmdline").write_text("measured <words>")
    return folder


def test_real_hardware_gets_no_guest_without_firmware(lab, system):
    done = domain(lab, "sev-snp", "--sealed", f"--image={system}")
    assert "is for emulation only" in done.stderr


@pytest.mark.debian13
def test_libvirt_measures_the_kernel_and_gives_the_guest_only_disks_and_a_port(lab, system):
    (system / "firmware.fd").touch()
    xml = domain(lab, "sev-snp", "--sealed", f"--image={system}", "--scratch=/dev/null").stdout
    lab.run(["xmllint", "--noout", "--relaxng", SCHEMA, "-"], stdin=xml, check=True)
    parsed = ET.fromstring(xml)
    assert parsed.find("metadata") is None
    # Descriptors can be given only to a domain that is started.
    for source in parsed.iter("source"):
        source.attrib.pop("fdgroup", None)

    argv = command_line(lab, ET.tostring(parsed))
    (security,) = [o for o in map(json.loads, values(argv, "-object")) if "sev" in o["qom-type"]]
    assert (security["qom-type"], security["policy"]) == ("sev-snp-guest", 0x30000)
    assert security["kernel-hashes"] is True
    assert base64.b64decode(security["host-data"]) == b"an example".ljust(32, b"\0")
    assert values(argv, "-bios") == [f"{system}/firmware.fd"]
    assert values(argv, "-append") == ["measured <words>"]
    devices = [*map(json.loads, values(argv, "-device"))]
    assert sorted(device["driver"].removesuffix("-non-transitional") for device in devices) == [
        *["virtio-blk-pci"] * 3,
        "virtio-serial-pci",
        "virtserialport",
    ]
    assert sum(device.get("iommu_platform", False) for device in devices) == 4
