"""The domains for real hardware, as libvirt and QEMU would take them."""

import json
import shlex
import shutil
import xml.etree.ElementTree as ET

import pytest

HOST = """<domainCapabilities><features>
  <sev supported='{sev}'>
    <cbitpos>51</cbitpos><reducedPhysBits>1</reducedPhysBits>
    <maxGuests>100</maxGuests><maxESGuests>{es}</maxESGuests>
  </sev>
  <launchSecurity supported='yes'><enum name='sectype'>{types}</enum></launchSecurity>
</features></domainCapabilities>"""
GENOA = {"sev": "yes", "es": 400, "types": "<value>sev</value><value>sev-snp</value>"}
NAPLES = {"sev": "yes", "es": 0, "types": "<value>sev</value>"}
XEON = {"sev": "no", "es": 0, "types": ""}
SCHEMA = "/usr/share/libvirt/schemas/domain.rng"
SCRATCH = ["--scratch=/etc/hostname"]


def domain(lab, protection, *options, host=GENOA):
    capabilities = lab.folder() / "capabilities.xml"
    capabilities.write_text(HOST.format(**host))
    real = [f"--protection={protection}", f"--capabilities={capabilities}"] if protection else []
    return lab.run([lab.paths.libexec_dir / "supervisor", "domain", *real, *options])


def command_line(lab, xml):
    """What libvirt would run, if this machine's QEMU had KVM and SEV."""
    root = lab.folder()
    (root / "etc").mkdir()
    (root / "etc/qemu.conf").write_text('stdio_handler = "file"\n')
    lab.output(["chown", "-R", "alice", root])
    virsh = ["virsh", "--connect", f"qemu:///embed?root={root}"]
    lab.run([*virsh, "domcapabilities", "--virttype=qemu", "--arch=x86_64"], check=True)
    for cache in root.glob("cache/qemu/capabilities/*.xml"):
        probed = ET.parse(cache)
        for flag in "sev-guest", "sev-snp-guest":
            ET.SubElement(probed.getroot(), "flag", name=flag)
        sev = ET.SubElement(probed.getroot(), "sev")
        for name, text in {
            "cbitpos": "51",
            "reducedPhysBits": "1",
            "pdh": "x",
            "certChain": "x",
        }.items():
            ET.SubElement(sev, name).text = text
        probed.write(cache)
    parsed = ET.fromstring(xml)
    parsed.set("type", "qemu")
    parsed.find("cpu").attrib = {"mode": "maximum", "check": "none"}
    # Asked for a command line, libvirt turns any network card into a tap device, and opens that.
    for card in parsed.findall("devices/interface"):
        assert card.find("driver").get("iommu") == "on"
        parsed.find("devices").remove(card)
    (root / "domain.xml").write_bytes(ET.tostring(parsed))
    argv = [*virsh, "domxml-to-native", "qemu-argv", root / "domain.xml"]
    return shlex.split(lab.run(argv, check=True).stdout)


def values(argv, option):
    return [argv[at + 1] for at, word in enumerate(argv) if word == option]


@pytest.mark.debian13
@pytest.mark.parametrize(
    ("protection", "kind", "policy"),
    [
        ("sev", "sev-guest", 0x3),
        ("sev-es", "sev-guest", 0x7),
        ("sev-snp", "sev-snp-guest", 0x30000),
    ],
)
def test_libvirt_makes_a_confidential_guest_of_it(lab, protection, kind, policy):
    xml = domain(lab, protection, "--cpus=0,1", "--memory=2048", *SCRATCH).stdout
    assert ET.fromstring(xml).get("type") == "kvm"
    lab.run(["xmllint", "--noout", "--relaxng", SCHEMA, "-"], stdin=xml, check=True)

    argv = command_line(lab, xml)
    (security,) = [o for o in map(json.loads, values(argv, "-object")) if "sev" in o["qom-type"]]
    assert security == {
        "qom-type": kind,
        "id": "lsec0",
        "cbitpos": 51,
        "reduced-phys-bits": 1,
        "policy": policy,
    }
    machine = values(argv, "-machine")[0].split(",")
    assert machine[0].startswith("pc-q35")
    assert {"confidential-guest-support=lsec0", "smm=off"} <= set(machine)
    assert values(argv, "-bios") == ["/usr/share/ovmf/OVMF.fd"]
    assert "pflash" not in " ".join(argv)
    assert values(argv, "-m") == ["size=2097152k"]
    virtio = [
        d for d in map(json.loads, values(argv, "-device")) if d["driver"].startswith("virtio")
    ]
    assert [device.get("iommu_platform") for device in virtio] == [True, True, True]


def test_emulation_differs_only_in_launch_security_and_accelerator(lab):
    real, emulated = (ET.fromstring(domain(lab, p).stdout) for p in ("sev-snp", None))

    def rest(parsed):
        parts = [part for part in parsed if part.tag not in ("launchSecurity", "cpu")]
        for tcg in parsed.findall("features/tcg"):
            parsed.find("features").remove(tcg)
        return [ET.canonicalize(ET.tostring(part), strip_text=True) for part in parts]

    assert rest(real) == rest(emulated)
    assert real.find("launchSecurity") is not None
    assert emulated.find("launchSecurity") is None


def test_cpus_are_pinned_and_memory_is_interleaved(lab):
    parsed = ET.fromstring(domain(lab, "sev", "--cpus=4,5,70", "--nodes=0,3").stdout)
    pins = [(pin.get("vcpu"), pin.get("cpuset")) for pin in parsed.iter("vcpupin")]
    assert pins == [("0", "4"), ("1", "5"), ("2", "70")]
    assert parsed.find("numatune/memory").attrib == {"mode": "interleave", "nodeset": "0,3"}


def test_a_mirrored_guest_on_its_own_cores(lab):
    shape = ["--cpus=0,1,2", "--nodes=0,0,0", "--numa=mirror", "--exclusive", "--memory=600"]
    one = domain(lab, None, *shape).stdout
    argv = command_line(lab, one)
    assert values(argv, "-overcommit")[-1] == "cpu-pm=on"
    assert values(argv, "-numa") == ["node,nodeid=0,cpus=0-2,memdev=ram-node0"]

    two = domain(lab, "sev", *shape, "--nodes=5,2,5").stdout
    lab.run(["xmllint", "--noout", "--relaxng", SCHEMA, "-"], stdin=two, check=True)
    parsed = ET.fromstring(two)
    cells = [
        (cell.get("cpus"), cell.get("memory"), [far.get("value") for far in cell.iter("sibling")])
        for cell in parsed.iter("cell")
    ]
    assert cells == [("0-0", "200", ["10", "32"]), ("1-2", "400", ["32", "10"])]
    assert [node.get("nodeset") for node in parsed.iter("memnode")] == ["2", "5"]
    assert [pin.get("cpuset") for pin in parsed.iter("vcpupin")] == ["1", "0", "2"]


def test_values_stay_text(lab):
    odd = "/a&amp;b<c>\"'${name}"
    parsed = ET.fromstring(domain(lab, "sev", f"--image={odd}", f"--channels={odd}").stdout)
    assert parsed.findtext("os/kernel") == f"{odd}/vmlinuz"
    assert parsed.find("devices/serial/source").get("path") == f"{odd}/console"


@pytest.mark.parametrize(
    ("protection", "host"), [("sev", XEON), ("sev-es", NAPLES), ("sev-snp", NAPLES)]
)
def test_a_host_without_that_generation_gets_no_domain(lab, protection, host):
    done = domain(lab, protection, host=host)
    assert done.stdout == ""
    assert f"libvirt finds no {protection} on this node" in done.stderr


@pytest.mark.parametrize(
    ("protection", "file", "old", "new", "cause"),
    [
        ("sev", "sev.xml", "0x0003", "0x0002", "debugging forbidden"),
        ("sev-es", "sev-es.xml", "0x0007", "0x0003", "does not give sev-es"),
        ("sev-snp", "sev-snp.xml", "0x00030000", "0x000b0000", "debugging forbidden"),
        ("sev", "guest.xml", "${qemu}", "${qumu}", '"qumu", which has no value'),
        ("sev", "guest.xml", "/window", "/data.img", "must be the window"),
        ("sev", "guest.xml", "</os>", "</so>", "guest.xml: line"),
    ],
)
def test_a_bad_edit_of_a_template_is_refused(lab, protection, file, old, new, cause):
    templates = shutil.copytree(lab.paths.data_dir / "templates", lab.folder() / "templates")
    (templates / file).write_text((templates / file).read_text().replace(old, new))
    done = domain(lab, protection, f"--templates={templates}")
    assert done.stdout == ""
    assert cause in done.stderr
