"""The test authority, which stands in for the processor under emulation. It protects nothing.

Its folder holds chain.pem, with certificates in AMD's form, and vcek.key, which anyone may read.
"""

import base64
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from sevsnpmeasure.vcpu_types import CPU_SIGS

from slurm_tee_seal.errors import parsing, require
from slurm_tee_seal.files import new_folder
from slurm_tee_seal.snp import report
from slurm_tee_seal.snp.certificates import CHIP_OID, TCB_OIDS, private_pem
from slurm_tee_seal.snp.measurement import Boot, Shape

TCB = {"bootloader": 1, "tee": 2, "snp": 3, "microcode": 4}
CHIP = b"NOT PROTECTED: slurm-tee's test authority".ljust(64, b".")
_LAUNCH = "metadata/{urn:slurm-tee:emulated}launch"


def _name(common: str) -> x509.Name:
    return x509.Name.from_rfc4514_string(f"CN={common},O=slurm-tee test authority")


def _certify(
    subject: str,
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey,
    issuer: str,
    issuer_key: rsa.RSAPrivateKey,
    extensions: dict[x509.ObjectIdentifier, bytes],
) -> bytes:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        _name(issuer),
        _name(subject),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(days=3650),
    )
    for oid, value in extensions.items():
        builder = builder.add_extension(x509.UnrecognizedExtension(oid, value), critical=False)
    pss = padding.PSS(padding.MGF1(hashes.SHA384()), padding.PSS.DIGEST_LENGTH)
    certificate = builder.sign(issuer_key, hashes.SHA384(), rsa_padding=pss)
    return certificate.public_bytes(serialization.Encoding.PEM)


def create(folder: Path, signer: str = "SEV-VCEK") -> None:
    root, middle = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    leaf = ec.generate_private_key(ec.SECP384R1())
    extensions = {TCB_OIDS[component]: bytes([2, 1, level]) for component, level in TCB.items()}
    extensions |= {CHIP_OID: CHIP} if signer == "SEV-VCEK" else {}
    chain = [
        _certify(signer, leaf, "SEV-Test", middle, extensions),
        _certify("SEV-Test", middle, "ARK-Test", root, {}),
        _certify("ARK-Test", root, "ARK-Test", root, {}),
    ]
    with new_folder(folder) as draft:
        draft.chmod(0o755)
        for name, data in {"chain.pem": b"".join(chain), "vcek.key": private_pem(leaf)}.items():
            (draft / name).write_bytes(data)
            (draft / name).chmod(0o644)


def launch_of(domain_xml: str) -> dict[str, Any]:
    """What a processor would note at the launch of this libvirt domain."""
    domain: Any = ElementTree.fromstring(domain_xml)
    with parsing("the emulated guest's domain"):
        loader = domain.findtext("os/loader")
        boot = Boot(
            Path(loader) if loader else None,
            Path(domain.findtext("os/kernel")),
            Path(domain.findtext("os/initrd")),
            domain.findtext("os/cmdline"),
        )
        shape = Shape(int(domain.findtext("vcpu")), CPU_SIGS[domain.findtext("cpu/model")])
        launch = domain.find(_LAUNCH)
        return {
            "measurement": boot.measure(shape),
            "policy": int(launch.get("policy"), 16),
            "host_data": base64.b64decode(launch.get("hostData")),
        }


class Authority:
    """One guest's processor. `launch` holds fields of its reports."""

    def __init__(self, folder: Path, launch: dict[str, Any]) -> None:
        require(
            (folder / "vcek.key").exists(),
            f"this cluster emulates SEV-SNP, and has no test authority; "
            f"run `stee-seal test-authority {folder}` as root",
        )
        self._key: Any = serialization.load_pem_private_key(
            (folder / "vcek.key").read_bytes(), None
        )
        self._fields = {
            "version": 3,
            "sig_algo": 1,
            "cpuid_fam_id": 0x19,
            "cpuid_mod_id": 1,
            "cpuid_step": 1,
            "chip_id": CHIP,
            "report_id": os.urandom(32),
            "report_id_ma": b"\xff" * 32,
            **{f"{which}_tcb": TCB for which in ("current", "reported", "committed", "launch")},
            **launch,
        }

    def report(self, report_data: bytes) -> bytes:
        fields = self._fields | {"report_data": report_data}
        signed = report.from_evidence(fields).data[: report.SIGNED]
        r, s = decode_dss_signature(self._key.sign(signed, ec.ECDSA(hashes.SHA384())))
        signature = r.to_bytes(72, "little") + s.to_bytes(72, "little")
        return (signed + signature).ljust(report.SIZE, b"\0")
