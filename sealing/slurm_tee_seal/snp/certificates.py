"""AMD's certificates (publication 57230): the pinned roots, and a folder of the others."""

import warnings
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from slurm_tee_seal.errors import SealError, parsing
from slurm_tee_seal.files import read_small
from slurm_tee_seal.snp.report import Report

# The SHA-256 of each product's root certificate, the ARK.
AMD_ROOTS = {
    "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd": "milan",
    "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1": "genoa",
    "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a": "turin",
}
CHIP_OID = x509.ObjectIdentifier("1.3.6.1.4.1.3704.1.4")
TCB_OIDS = {
    component: x509.ObjectIdentifier(f"1.3.6.1.4.1.3704.1.3.{number}")
    for component, number in {"bootloader": 1, "tee": 2, "snp": 3, "microcode": 8, "fmc": 9}.items()
}
_SIGNERS = {0: "SEV-VCEK", 1: "SEV-VLEK"}

# Every VCEK has the serial number 0.
warnings.filterwarnings("ignore", "Parsed a (serial number|negative serial)")


def read(path: Path) -> list[x509.Certificate]:
    data = read_small(path)
    with parsing(f"the certificate {path}"):
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificates(data)
        return [x509.load_der_x509_certificate(data)]


def private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def _extension(certificate: x509.Certificate, oid: x509.ObjectIdentifier) -> bytes:
    found = [entry.value.public_bytes() for entry in certificate.extensions if entry.oid == oid]
    return found[0] if found else b""


def signer(report: Report) -> str:
    """The common name of the certificate whose key signed the report."""
    if not (name := _SIGNERS.get(report.number("key_info") >> 2 & 7)):
        raise SealError("the report is signed by neither a VCEK nor a VLEK")
    return name


def mismatch(certificate: x509.Certificate, report: Report) -> str | None:
    """Why this is not the certificate for the report's chip and TCB, if it isn't."""
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    if [name.value for name in names] != [signer(report)]:
        return f"the report needs a certificate named {signer(report)}"
    chip = _extension(certificate, CHIP_OID)
    # Turin's identifier has 8 bytes. Some certificates wrap it in an OCTET STRING.
    chip = chip[2:] if len(chip) in (10, 66) else chip
    masked = not any(report.raw("chip_id"))
    if (
        signer(report) == "SEV-VCEK"
        and not masked
        and chip.ljust(64, b"\0") != report.raw("chip_id")
    ):
        return "the certificate is for another chip"
    for component, level in report.tcb("reported_tcb").items():
        integer = _extension(certificate, TCB_OIDS[component])[2:]
        if not integer or int.from_bytes(integer) != level:
            return f"the report's TCB has {component}={level}, and its certificate does not"
    return None


def read_cache(folder: Path) -> list[x509.Certificate]:
    files = [file for file in sorted(folder.glob("[!.]*")) if file.is_file()]
    return [certificate for file in files for certificate in read(file)]
