"""Each finding, provoked on a node that otherwise has none."""

import grp
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from check.node import EPC, HUGE_PAGES, KVM, LIBRARIES
from labkit.layout import CHECKOUT
from slurm_tee import __version__
from slurm_tee.config.machine import Machine
from slurm_tee.config.slurm_setup import NEEDS

SLURM, STACK, TEE = "slurm/slurm.conf", "slurm/plugstack.conf.d/tee.conf", "conf/tee.conf"
CPU, SLOTS, QEMU = "proc/cpuinfo", "sys/fs/cgroup/misc.capacity", "usr/bin/qemu-system-x86_64"
FIRMWARE = "usr/share/ovmf/OVMF.fd"


def edit(*arguments):
    return lambda node: node.replace(*arguments)


def applied(old, new):
    return lambda node: (node.replace(TEE, old, new), node.apply())


def without(*names):
    return lambda node: node.remove(*names)


def both(*faults):
    return lambda node: [fault(node) for fault in faults]


def mode(name, bits):
    return lambda node: (node.root / name).chmod(bits)


def linked_through(bits, owner=0):
    """lib/guest leads to a sound folder, by way of a link in a folder with that mode."""

    def fault(node):
        (node.root / "lib/guest").rename(node.root / "lib/real")
        (node.root / "links").mkdir()
        (node.root / "links").chmod(bits)
        (node.root / "links/guest").symlink_to("../lib/real")
        os.lchown(node.root / "links/guest", owner, 0)
        (node.root / "lib/guest").symlink_to(node.root / "links/guest")

    return fault


def old_libvirt(node):
    (node.root / LIBRARIES / "libvirt.so.0").unlink()
    (node.root / LIBRARIES / "libvirt.so.0.9000.0").touch()
    (node.root / LIBRARIES / "libvirt.so.0").symlink_to("libvirt.so.0.9000.0")


def group_with_members(node):
    entry = grp.struct_group(("root", "x", 0, ["alice"]))
    node.monkeypatch.setattr(grp, "getgrnam", lambda _: entry)


SNP_OFF = edit(f"{KVM}/sev_snp", "Y", "N")

# The finding, the node, the fault, and words that the finding or its remedy must have.
ERRORS = [
    ("not-applied", "cpu001", without("conf/applied"), "stee config apply"),
    ("not-applied", "amd01", without("conf/applied/node.ini"), "node.ini is missing"),
    ("plugin-file", "login", without("lib/spank_tee.so"), "slurm-tee-plugin"),
    ("plugin-slurm", "login", edit("lib/spank_tee.so", "180b05", "160508"), "22.05, and this"),
    ("plugin-unlisted", "amd01", edit(STACK, "required", "# required"), "add `required"),
    ("plugin-optional", "amd01", edit(STACK, "required", "optional"), "tee.conf:1 makes"),
    (
        "plugin-twice",
        "amd01",
        edit("slurm/plugstack.conf", "\n", "\nrequired {root}/lib/spank_tee.so"),
        "plugstack.conf:2",
    ),
    ("release", "login", edit("lib/spank_tee.so", __version__, "9.9"), "spank_tee.so is 9.9"),
    ("release", "cpu001", edit("libexec/node", __version__, "9.9"), "node is 9.9"),
    ("node-programs", "cpu900", without("libexec/node"), "slurm-tee-node"),
    ("writable", "amd01", mode("lib/guest", 0o777), "lib/guest"),
    ("writable", "amd01", linked_through(0o777), "links, and"),
    ("writable", "amd01", linked_through(0o1777, owner=65534), "links/guest, and"),
    ("writable", "amd01", mode("share/templates/sev-snp.xml", 0o666), "sev-snp.xml"),
    ("writable", "amd01", mode(QEMU, 0o777), QEMU),
    ("writable", "amd01", mode(FIRMWARE, 0o666), FIRMWARE),
    ("writable", "cpu001", mode("lib/spank_tee.so", 0o777), "spank_tee.so"),
    ("prolog-flags", "amd01", edit(SLURM, ",Contain"), "PrologFlags=Alloc,Contain"),
    ("run-in-job", "amd01", edit(SLURM, ",Contain", ",Contain,RunInJob"), "RunInJob"),
    ("prolog-guard", "amd01", edit(SLURM, "Prolog=", "Epilog="), "|| exit 1"),
    ("filter-off", "head", edit(SLURM, "=lua", "=throttle"), "JobSubmitPlugins=throttle,lua"),
    ("filter-uncalled", "head", edit("slurm/job_submit.lua", "return tee.mod", "-- "), "copy"),
    ("proctrack", "amd01", edit(SLURM, "proctrack/cgroup", "proctrack/pgid"), "=proctrack/cgroup"),
    ("task-plugin", "amd01", edit(SLURM, ",task/cgroup"), "task/affinity,task/cgroup"),
    ("memory-cgroup", "amd01", edit("slurm/cgroup.conf", "Space=yes", "Space=no"), "cgroup.conf"),
    ("cpu-cgroup", "amd01", edit("slurm/cgroup.conf", "ConstrainCores=yes"), "ConstrainCores"),
    ("gres-missing", "amd01", edit(SLURM, ",tee_asid:99"), "no GRES tee_asid"),
    ("gres-missing", "intel01", edit(SLURM, ",tee_epc\n", "\n"), "no GRES tee_epc"),
    ("gres-disagrees", "amd01", edit("slurm/gres.conf", "99", "15"), "gres.conf:1 gives"),
    ("gres-too-high", "amd01", edit(SLOTS, "99", "14"), "set it to 14"),
    ("gres-too-high", "intel01", without(EPC.format(1)), "set it to 32768"),
    ("svm-off", "amd01", edit(CPU, " svm"), "SVM"),
    ("kvm-missing", "amd01", without("sys/module"), "modprobe kvm_amd"),
    ("kernel-old", "amd01", without(f"{KVM}/sev_snp"), "Linux 6.11"),
    ("iommu", "amd01", both(SNP_OFF, edit("proc/cmdline", "ro", "iommu=pt")), "iommu=pt"),
    ("sev-off", "amd01", both(SNP_OFF, edit(CPU, " sev_snp")), "SNP memory coverage"),
    ("sev-device", "amd01", without("dev/sev"), "modprobe ccp"),
    ("kvm-switch", "amd01", SNP_OFF, "options kvm_amd sev_snp=1"),
    ("no-key-slots", "amd01", edit(SLOTS, "sev_es 99"), "ASID space limit"),
    ("memlock", "amd01", edit("proc/812/limits", "unlimited", "8388608"), "8192 KiB"),
    ("sme-off", "amd01", both(applied("sev-snp", "sme"), edit(CPU, " sme")), "mem_encrypt=on"),
    ("sgx-off", "intel01", both(without("dev/sgx_enclave"), edit(CPU, " sgx")), "firmware"),
    ("sgx-device", "intel01", without("dev/sgx_enclave"), "CONFIG_X86_SGX"),
    ("libvirt-missing", "amd01", without(f"{LIBRARIES}/libvirt"), "driver-qemu"),
    ("libvirt-old", "amd01", old_libvirt, "9.0, and sev-snp needs 10.5"),
    ("qemu-missing", "amd01", without(QEMU), "set qemu"),
    ("qemu-old", "amd01", edit(QEMU, " sev-snp-guest"), "QEMU 9.1"),
    ("qemu-channel", "amd01", edit(QEMU, "virtio-serial-pci"), "virtio-serial"),
    ("qemu-network", "amd01", edit(QEMU, " user"), "network = no"),
    ("firmware-missing", "amd01", mode(FIRMWARE, 0o600), "ovmf"),
    ("firmware-unfit", "amd01", edit(FIRMWARE, "fe", "ef"), "under sev-snp"),
    ("template", "amd01", without("share/templates/sev-snp.xml"), "sev-snp.xml"),
    ("template", "amd01", edit("share/templates/guest.xml", "/window", "/data"), "the window"),
    ("image-missing", "amd01", mode("lib/guest", 0o700), "slurm-tee-guest"),
    ("image-unfit", "amd01", edit("lib/guest/initrd.img", "col 1", "col 2"), "image build"),
    ("group-missing", "amd01", applied("= root", "= no-such"), "groupadd --system no-such"),
    ("group-members", "amd01", group_with_members, "gpasswd"),
    ("libvirt-account", "amd01", applied("[guest]", "[guest]\nlaunch_as_root=1"), "libvirt-qemu"),
    ("engine-missing", "intel01", without("usr/bin/apptainer"), "needs apptainer"),
    ("container-missing", "intel01", applied("64G", "64G\nimage = /no.sif"), "/no.sif"),
]
WARNINGS = [
    ("emulation", "amd01", applied("[guest]", "[cluster]\nemulation=on\n[guest]"), "has sev-snp"),
    ("tee-conf", "amd01", edit(TEE, "group", "grope"), "tee.conf:2: unknown key"),
    ("edit-pending", "amd01", edit(TEE, "64G", "32G"), "stee config apply"),
    ("edit-pending", "head", edit(SLURM, "Gres", "DefMemPerCPU=9\nGres"), "memory defaults"),
    ("applied-differs", "amd01", edit("conf/applied/node.ini", "network=true\n"), "node.ini"),
    ("slurm-unknown", "login", without("usr/sbin/slurmd"), "--with-slurm"),
    ("interactive-step", "login", edit(SLURM, "use_interactive_step"), "salloc"),
    ("memory-untracked", "amd01", edit(SLURM, "_Memory"), "CR_Core_Memory"),
    ("epc-differs", "intel01", applied("64G", "32G"), "32768 MiB"),
    (
        "partition-gone",
        "head",
        both(without(TEE), edit(SLURM, "PartitionName=amd", "PartitionName=epyc")),
        "no partition amd",
    ),
    ("capacity-unknown", "amd01", without(SLOTS), "misc.capacity"),
    ("capacity-unknown", "intel01", without(*map(EPC.format, (0, 1))), "sgx_total_bytes"),
    ("huge-pages", "amd01", edit(HUGE_PAGES, "[madvise] never", "madvise [never]"), "=madvise"),
    (
        "scratch",
        "amd01",
        edit(SLURM, "amd[01-08] Gres", "amd[01-08] TmpDisk=9 Gres"),
        "/tmp is not",
    ),
    ("image-old", "amd01", edit("lib/guest/initrd.img", __version__, "0.0"), "from 0.0"),
]
CASES = [("error", *row) for row in ERRORS] + [("warning", *row) for row in WARNINGS]
PROVOKED_IN_THE_LAB = {"boot-failed", "boot-unencrypted"}


@pytest.mark.parametrize("name", ["amd01", "intel04", "cpu450", "head", "login"])
def test_a_machine_in_good_order_has_no_finding(node, name):
    assert node.findings(name) == []


@pytest.mark.parametrize(
    ("severity", "finding", "name", "fault", "words"), CASES, ids=[case[1] for case in CASES]
)
def test_a_fault_gives_its_finding_and_no_other(node, severity, finding, name, fault, words):
    fault(node)
    (found,) = node.findings(name)
    assert (found["severity"], found["name"]) == (severity, finding)
    assert words in f"{found['text']} {found['remedy']}"


def test_every_finding_is_provoked():
    code = "".join(f.read_text() for f in (CHECKOUT / "predictor/slurm_tee/check").glob("*.py"))
    names = set(re.findall(r'(?:error|warning)\)?\(\s*"([a-z-]+)",', code))
    names |= {need.finding for need in NEEDS}
    assert names == {case[1] for case in CASES} | PROVOKED_IN_THE_LAB


def test_other_ways_to_write_the_same_setup_are_no_fault(node):
    node.write({"slurm/prolog.d/10-site": "#!/bin/sh\n{root}/libexec/prolog-guard || exit 1\n"})
    node.replace(SLURM, f"Prolog={node.root}/libexec/prolog-guard", "Prolog=prolog.d/*")
    node.replace(SLURM, "PrologFlags=Alloc,Contain", "prologflags = x11\nPluginDir=/no:{root}/lib")
    node.replace(STACK, f"{node.root}/lib/")
    node.replace(SLURM, "NodeName=amd[01-08]", "NodeName=DEFAULT Features=a,epyc")
    node.replace(SLURM, "NodeName=intel", "NodeName=amd[01-08]\nNodeName=intel")
    node.replace(SLURM, "amd Nodes=amd[01-08]", "amd \\\n Nodes=set\nNodeSet=set Feature=epyc")
    node.replace(SLURM, "\n", "\r\n")
    node.replace("proc/812/limits", "unlimited", "65536")
    node.replace("proc/812/status", "1fffeffffff", "1ffffffffff")
    linked_through(0o1777)(node)
    assert node.findings("amd03") == []
    assert "amd (sev-snp)" in node.stee("check", "--node=amd03")[1]


@pytest.mark.parametrize(
    ("script", "heeded"),
    [
        ("\nGUARD || exit\ntrue", True),
        ('\n"GUARD" >/dev/null 2>&1 ||\n  { logger no; exit 1; }\ntrue', True),
        ("\ntrue\nexec GUARD\ntrue", True),
        ("\nset -euo pipefail\nGUARD\ntrue", True),
        ("\nset -o errexit\nGUARD\ntrue", True),
        (" -e\nGUARD\ntrue", True),
        ("\ntrue\nGUARD # last\n\n# end\n", True),
        ("\nGUARD\nexit 0", False),
        ("\nGUARD || exit 0", False),
        ("\nset -e\nGUARD || true", False),
        ("\nset -e\nset +e\nGUARD\ntrue", False),
        ("\nGUARD\nset -e\ntrue", False),
        ("\nGUARD | logger || exit 1", False),
        ("\nGUARD &", False),
        ("\necho GUARD", False),
        ("\n# GUARD || exit 1", False),
    ],
)
def test_a_sites_prolog_counts_only_if_it_fails_with_the_guard(node, script, heeded):
    guard = f"{node.root}/libexec/prolog-guard"
    node.write({"slurm/prolog": "#!/bin/bash" + script.replace("GUARD", guard)})
    node.replace(SLURM, guard, "prolog")
    assert [found["name"] for found in node.findings("amd01")] == ["prolog-guard"] * (not heeded)


def test_only_what_a_machine_is_for_is_checked(node):
    node.remove("dev", "sys", "lib/guest", QEMU, "slurm/job_submit.lua")
    assert node.findings("cpu001") == []
    assert node.findings("login", "--protection=SGX")[0]["name"] == "sgx-device"


def test_the_report_describes_the_machine_and_quiet_is_one_line_an_error(node):
    status, report, _ = node.stee("check", "--node=amd01")
    facts = dict(re.findall(r"(?m)^([\w -]+): +(.*)", report))
    assert status == 0
    assert (facts["Slurm"], facts["libvirt"], facts["QEMU"]) == ("24.11.5", "11.3", "10.0.2")
    assert facts["key slots"] == "907 for sev, 99 for sev-es"
    node.replace(SLURM, "use_interactive_step")
    assert node.stee("check", "--quiet", "--node=amd01") == (0, "", "")
    status, lines, _ = node.stee("check", "--quiet", "--strict", "--node=amd01")
    assert (status, lines.count("\n"), lines.split(":")[0]) == (1, 1, "interactive-step")


def test_a_configuration_applied_before_an_upgrade_gets_the_new_keys(node):
    file = node.root / "conf/applied/site.json"
    stored = json.loads(file.read_text())
    del stored["site"]["guest"]["network"], stored["site"]["partitions"]["intel"]["engine"]
    file.write_text(json.dumps(stored))
    node.replace("conf/applied/node.ini", "network=true\n")
    for name in ("amd01", "intel01"):
        assert {finding["name"] for finding in node.findings(name)} == {"applied-differs"}


def test_the_real_qemu_libvirt_and_firmware_are_read_rightly(node):
    real = Machine(Path("/"))
    said = real.output(real.program("virsh"), "--version")
    assert said.startswith("{}.{}.".format(*real.libvirt_version))
    node.remove(QEMU)
    (node.root / QEMU).symlink_to(f"/{QEMU}")
    shutil.copy(f"/{FIRMWARE}", node.root / FIRMWARE)
    facts = json.loads(node.stee("check", "--json", "--node=amd01")[1])
    has_snp = tuple(map(int, facts["facts"]["QEMU"].split("."))) >= (9, 1)
    assert [f["name"] for f in facts["findings"]] == ([] if has_snp else ["qemu-old"])


def test_a_boot_whose_node_program_dies_without_a_word_has_failed(node):
    # Neither may outlast the test.
    node.monkeypatch.setattr("signal.signal", lambda *_: None)
    node.monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)
    node.write({"libexec/node": '#!/bin/sh\n[ "$1" != start ]\n'})
    found = {each["name"]: each["text"] for each in node.findings("amd01", "--boot")}
    assert "node start ended with status 1" in found["boot-failed"]
