"""The ATTESTATION_REPORT structure of AMD's SEV-SNP firmware ABI (publication 56860)."""

from typing import Any

from slurm_tee_seal.errors import parsing, require

SIZE = 0x4A0
SIGNED = 0x2A0
VERSIONS = range(2, 6)
POLICY_MIGRATION = 1 << 18
POLICY_DEBUG = 1 << 19

# Name: offset, size and form. The names and forms are those of Trustee's JSON evidence, and
# guest/sealed/evidence.c has the same table.
FIELDS = {
    "version": (0x00, 4, "number"),
    "guest_svn": (0x04, 4, "number"),
    "policy": (0x08, 8, "number"),
    "family_id": (0x10, 16, "bytes"),
    "image_id": (0x20, 16, "bytes"),
    "vmpl": (0x30, 4, "number"),
    "sig_algo": (0x34, 4, "number"),
    "current_tcb": (0x38, 8, "tcb"),
    "plat_info": (0x40, 8, "number"),
    "key_info": (0x48, 4, "number"),
    "report_data": (0x50, 64, "bytes"),
    "measurement": (0x90, 48, "bytes"),
    "host_data": (0xC0, 32, "bytes"),
    "id_key_digest": (0xE0, 48, "bytes"),
    "author_key_digest": (0x110, 48, "bytes"),
    "report_id": (0x140, 32, "bytes"),
    "report_id_ma": (0x160, 32, "bytes"),
    "reported_tcb": (0x180, 8, "tcb"),
    "cpuid_fam_id": (0x188, 1, "number"),
    "cpuid_mod_id": (0x189, 1, "number"),
    "cpuid_step": (0x18A, 1, "number"),
    "chip_id": (0x1A0, 64, "bytes"),
    "committed_tcb": (0x1E0, 8, "tcb"),
    "current": (0x1E8, 3, "release"),
    "committed": (0x1EC, 3, "release"),
    "launch_tcb": (0x1F0, 8, "tcb"),
    "launch_mit_vector": (0x1F8, 8, "number"),
    "current_mit_vector": (0x200, 8, "number"),
    "signature": (SIGNED, 144, "signature"),
}
_RELEASE = {"build": 0, "minor": 1, "major": 2}
_TCB = {"bootloader": 0, "tee": 1, "snp": 6, "microcode": 7}
_TURIN_TCB = {"fmc": 0, "bootloader": 1, "tee": 2, "snp": 3, "microcode": 7}
_TURIN_FAMILY = 0x1A
TCB_COMPONENTS = tuple(_TURIN_TCB)


class Report:
    """Nothing in it is to be believed before `appraisal.appraise` has passed it."""

    def __init__(self, data: bytes) -> None:
        require(len(data) == SIZE, f"a report has {SIZE} bytes, and this one has {len(data)}")
        self.data = data
        version = self.number("version")
        require(version in VERSIONS, f"reports of version {version} are not supported")

    def raw(self, name: str) -> bytes:
        offset, size, _ = FIELDS[name]
        return self.data[offset : offset + size]

    def number(self, name: str) -> int:
        return int.from_bytes(self.raw(name), "little")

    def tcb(self, name: str) -> dict[str, int]:
        layout = _TURIN_TCB if self.number("cpuid_fam_id") >= _TURIN_FAMILY else _TCB
        return {component: self.raw(name)[at] for component, at in layout.items()}

    def signature(self) -> tuple[int, int]:
        both = self.raw("signature")
        return int.from_bytes(both[:72], "little"), int.from_bytes(both[72:], "little")

    def show(self, name: str) -> str:
        form = FIELDS[name][2]
        if form == "tcb":
            return ",".join(f"{component}={n}" for component, n in self.tcb(name).items())
        if form == "release":
            return ".".join(map(str, reversed(self.raw(name))))
        return f"{self.number(name):#x}" if form == "number" else self.raw(name).hex()


def _encode(value: Any, size: int, form: str) -> bytes:
    if form == "number":
        require(0 <= (value or 0) < 256**size, "a number in the evidence is out of range")
        return int.to_bytes(value or 0, size, "little")
    if form == "signature":
        return bytes([*value["r"], *value["s"]])
    if form == "bytes":
        return bytes([*value])
    layout = _RELEASE if form == "release" else _TCB if value.get("fmc") is None else _TURIN_TCB
    data = bytearray(size)
    for component, at in layout.items():
        data[at] = value[component]
    return bytes(data)


def from_evidence(fields: dict[str, Any]) -> Report:
    """The bytes that the JSON form stands for. What is left out is zero."""
    data = bytearray(SIZE)
    with parsing("the evidence"):
        for name, (offset, size, form) in FIELDS.items():
            if fields.get(name) is not None:
                encoded = _encode(fields[name], size, form)
                require(len(encoded) == size, f"the evidence's {name} has the wrong length")
                data[offset : offset + size] = encoded
    return Report(bytes(data))
