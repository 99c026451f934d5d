"""The switches in the firmware and the kernel, the devices, and the limit on locked memory."""

import re

from slurm_tee.check.subject import Findings, Subject, error, warning
from slurm_tee.config.machine import SGX_DEVICES, Machine

_CAP_SYS_RESOURCE = 24
_IN_THE_FIRMWARE = {
    "sev": "turn on SMEE and SEV",
    "sev-es": "turn on SMEE and SEV, and raise the SEV-ES ASID space limit above 1",
    "sev-snp": "turn on SMEE, SEV-SNP, SNP memory coverage and the IOMMU",
}
_SINCE_LINUX = {"sev": "4.16", "sev-es": "5.11", "sev-snp": "6.11"}


def _sev_switches(machine: Machine, generation: str) -> Findings:
    """Only the first that is off: each depends on those before it."""
    switch = generation.replace("-", "_")
    iommu_off = re.search(
        r"(?<!\S)(iommu=pt|iommu=off|amd_iommu=off|iommu\.passthrough=(?:1|on|y))(?!\S)",
        machine.text("/proc/cmdline"),
    )
    if not machine.has_flag("svm"):
        yield error(
            "svm-off",
            "the processor offers no AMD virtualization",
            "turn on SVM in the firmware; SEV needs an AMD EPYC, and no hypervisor under it",
        )
    elif not machine.path("/sys/module/kvm_amd").exists() or not machine.path("/dev/kvm").exists():
        yield error("kvm-missing", "KVM is not loaded", "modprobe kvm_amd")
    elif machine.kvm_switch(generation) is None:
        yield error(
            "kernel-old",
            f"this kernel's KVM has no {generation}",
            f"boot Linux {_SINCE_LINUX[generation]} or later, built with CONFIG_KVM_AMD_SEV",
        )
    elif generation == "sev-snp" and iommu_off and not machine.kvm_switch(generation):
        yield error(
            "iommu",
            f"{iommu_off[1]} on the kernel's command line turns SNP off",
            "remove it, and reboot",
        )
    elif not machine.has_flag(generation):
        yield error(
            "sev-off",
            f"the processor does not offer {generation}",
            f"in the firmware, {_IN_THE_FIRMWARE[generation]}",
        )
    elif not machine.path("/dev/sev").exists():
        yield error(
            "sev-device",
            "there is no /dev/sev",
            "modprobe ccp; `dmesg | grep -i sev` says if the secure processor's firmware failed",
        )
    elif not machine.kvm_switch(generation):
        yield error(
            "kvm-switch",
            f"kvm_amd has {switch} off",
            f"add `options kvm_amd {switch}=1` under /etc/modprobe.d, and load it again; "
            "if it stays off, `dmesg | grep -i sev` says why",
        )
    elif machine.key_slots(generation) == 0:
        yield error(
            "no-key-slots",
            f"the firmware leaves {generation} no key slots",
            "change its SEV-ES ASID space limit: slots below it serve sev-es and sev-snp, "
            "and the rest sev",
        )
    elif machine.key_slots(generation) is None:
        yield warning(
            "capacity-unknown",
            "the kernel shows no misc.capacity, so tee_asid can't be checked",
            "compare it with the ASIDs in `dmesg | grep -i sev`",
        )


def _memlock(machine: Machine) -> Findings:
    """The launch lifts the limit itself, which takes either of these."""
    status = machine.slurmd_status()
    hard = re.search(r"(?m)^Max locked memory +\S+ +(\S+)", status)
    powers = re.search(r"(?m)^CapBnd:\s*(\w+)", status)
    if not hard or not powers:
        return
    if hard[1] != "unlimited" and not int(powers[1], 16) >> _CAP_SYS_RESOURCE & 1:
        yield error(
            "memlock",
            f"slurmd may lock {int(hard[1]) >> 10} KiB and can't raise that; "
            "SEV locks all of a guest's memory",
            "set LimitMEMLOCK=infinity in slurmd's unit, and restart it",
        )


def _sgx(machine: Machine) -> Findings:
    if not machine.sgx_device and not machine.has_flag("sgx"):
        yield error(
            "sgx-off", "the processor does not offer SGX", "turn on SGX, and TME, in the firmware"
        )
    elif not machine.sgx_device:
        yield error(
            "sgx-device",
            f"there is no {SGX_DEVICES[0]}",
            "boot Linux 5.11 or later, built with CONFIG_X86_SGX, and leave SGX launch control "
            "unlocked in the firmware",
        )
    elif not machine.epc_mib:
        yield warning(
            "capacity-unknown",
            "the kernel shows no sgx_total_bytes, so tee_epc can't be checked",
            "compare it with the EPC sections in `dmesg | grep -i sgx`",
        )


def check(subject: Subject) -> Findings:
    machine = subject.machine
    for generation in subject.real("sev"):
        yield from _sev_switches(machine, generation)
        yield from _memlock(machine)
    if subject.real("sgx"):
        yield from _sgx(machine)
    if "sme" in subject.real("native") and not machine.has_flag("sme"):
        yield error(
            "sme-off",
            "memory encryption is not active on this host",
            "turn on SMEE in the firmware, and boot with mem_encrypt=on",
        )
