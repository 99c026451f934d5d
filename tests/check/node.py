"""A node made of files: its /proc, /sys, programs and configuration, all in good order."""

import json
import shutil
import uuid

from labkit.layout import CHECKOUT
from slurm_tee import __version__, cli, paths
from slurm_tee.config import machine

STAMP = f"\x7fELF slurm-tee release {__version__} protocol 1"
KVM = "sys/module/kvm_amd/parameters"
HUGE_PAGES = "sys/kernel/mm/transparent_hugepage/enabled"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
EPC = "sys/devices/system/node/node{}/x86/sgx_total_bytes"
OVMF_ENTRIES = (
    "dc886566-984a-4798-a75e-5585a7bf67cc",
    "00f771de-1a7e-4fcb-890e-68c77e2fb44e",
    "96b582de-1fb2-45f7-baea-a366c55a082d",
)

# One machine stands for both amd01 and intel01.
MACHINE = {
    "proc/cpuinfo": "model name\t: AMD EPYC 9654\nflags\t\t: fpu svm sme sev sev_es sev_snp sgx\n",
    "proc/mounts": "/dev/sda1 / ext4 rw 0 0\ntmpfs /tmp tmpfs rw 0 0\n",
    "proc/cmdline": "ro quiet",
    "proc/sys/kernel/osrelease": "6.12.48",
    "proc/812/comm": "slurmd\n",
    "proc/812/status": "CapBnd:\t000001fffeffffff\n",
    "proc/812/limits": "Max locked memory         unlimited            unlimited        bytes\n",
    HUGE_PAGES: "always [madvise] never\n",
    "dev/kvm": "",
    "dev/sev": "",
    "dev/sgx_enclave": "",
    **{f"{KVM}/{name}": "Y\n" for name in ("sev", "sev_es", "sev_snp")},
    "sys/fs/cgroup/misc.capacity": "sev 907\nsev_es 99\n",
    **{EPC.format(n): f"{32 << 30}\n" for n in (0, 1)},
    **{f"sys/devices/system/node/node{n}/cpulist": f"{n * 8}-{n * 8 + 7}\n" for n in (0, 1)},
    **{f"sys/devices/system/node/node{n}/meminfo": "Node MemTotal: 4194304 kB" for n in (0, 1)},
    f"{LIBRARIES}/libvirt.so.0.11003.0": "",
    f"{LIBRARIES}/libvirt/connection-driver/libvirt_driver_qemu.so": "",
    "usr/bin/qemu-system-x86_64": "#!/bin/sh\necho 10.0.2 sev-guest sev-snp-guest user "
    "'\"virtio-serial-pci\",'\n",
    "usr/bin/apptainer": "#!/bin/sh\n",
    "usr/sbin/slurmd": "#!/bin/sh\necho slurm-wlm 24.11.5\n",
    "lib/spank_tee.so": f"{STAMP} for Slurm 0x180b05\0",
    "lib/guest/vmlinuz": "",
    "lib/guest/initrd.img": f"{STAMP}\0",
    "libexec/node": f"{STAMP}\0",
    "libexec/prolog-guard": "#!/bin/sh\n",
    "share/examples/job_submit.lua": (CHECKOUT / "contrib/examples/job_submit.lua.in").read_text(),
}

PLAIN_SITE = {
    "slurm/slurm.conf": """\
SlurmctldHost=head(10.0.0.1)
NodeName=amd[01-08] CPUs=16
NodeName=intel[01-04] CPUs=16
NodeName=cpu[001-900] CPUs=16
PartitionName=batch Nodes=ALL Default=YES
"""
}

TEE_SITE = {
    "slurm/slurm.conf": """\
SlurmctldHost=head(10.0.0.1)
GresTypes=gpu,tee_asid,tee_epc
JobSubmitPlugins=lua
LaunchParameters=use_interactive_step
Prolog={root}/libexec/prolog-guard
PrologFlags=Alloc,Contain
ProctrackType=proctrack/cgroup
SelectTypeParameters=CR_Core_Memory
TaskPlugin=task/affinity,task/cgroup
NodeName=amd[01-08] Gres=gpu:a100:2,tee_asid:99
NodeName=intel[01-04] Gres=tee_epc:64K
NodeName=cpu[001-900]
PartitionName=batch Nodes=ALL Default=YES
PartitionName=amd Nodes=amd[01-08]
PartitionName=intel Nodes=intel[01-04]
""",
    "slurm/gres.conf": "NodeName=amd[01-08] Name=tee_asid Count=99 Flags=CountOnly\n",
    "slurm/cgroup.conf": "ConstrainCores=yes\nConstrainRAMSpace=yes\n",
    "slurm/plugstack.conf": "include plugstack.conf.d/*.conf\n",
    "slurm/plugstack.conf.d/tee.conf": "required {root}/lib/spank_tee.so\n",
    "slurm/job_submit.lua": MACHINE["share/examples/job_submit.lua"],
    "conf/tee.conf": """\
[guest]
group = root
[partition amd]
protection = sev-snp
[partition intel]
protection = sgx
epc = 64G
""",
}


class Node:
    def __init__(self, root, monkeypatch, capsys):
        self.root, self.monkeypatch, self._capsys = root, monkeypatch, capsys
        folders = {"CONF": "conf", "LIB": "lib", "LIBEXEC": "libexec", "DATA": "share"}
        for name, folder in folders.items():
            monkeypatch.setattr(paths, f"{name}_DIR", str(root / folder))
        monkeypatch.setattr(machine.Machine.__init__, "__defaults__", (root,))
        monkeypatch.setenv("SLURM_CONF", str(root / "slurm/slurm.conf"))
        self.write(MACHINE)
        shutil.copytree(CHECKOUT / "libvirt-templates", root / "share/templates")
        (root / LIBRARIES / "libvirt.so.0").symlink_to("libvirt.so.0.11003.0")
        (root / "usr/share/ovmf").mkdir(parents=True)
        entries = b"".join(uuid.UUID(entry).bytes_le for entry in OVMF_ENTRIES)
        (root / "usr/share/ovmf/OVMF.fd").write_bytes(entries)

    def write(self, files):
        for name, text in files.items():
            file = self.root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text.replace("{root}", str(self.root)))
            file.chmod(0o755)

    def replace(self, name, old, new=""):
        text = (self.root / name).read_bytes().decode(errors="surrogateescape")
        assert old in text
        new = new.replace("{root}", str(self.root))
        (self.root / name).write_text(text.replace(old, new), errors="surrogateescape")

    def remove(self, *names):
        for path in (self.root / name for name in names):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def stee(self, *argv):
        """Its status, output and errors."""
        return cli.main(list(argv)), *self._capsys.readouterr()

    def apply(self):
        status, _, errors = self.stee("config", "apply")
        assert status == 0, errors

    def findings(self, name, *options):
        status, output, _ = self.stee("check", "--json", f"--node={name}", *options)
        found = json.loads(output)["findings"]
        assert status == any(finding["severity"] == "error" for finding in found)
        return found
