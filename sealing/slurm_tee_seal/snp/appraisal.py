"""Whether a report comes from a real, up-to-date processor that protects its guest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from slurm_tee_seal.errors import SealError, require
from slurm_tee_seal.snp import certificates
from slurm_tee_seal.snp.report import POLICY_DEBUG, POLICY_MIGRATION, SIGNED, TCB_COMPONENTS, Report

TEST = "test"  # stands where a product's name would, for the test authority
ECDSA_P384_SHA384 = 1
Tcb = Mapping[str, int]


@dataclass(frozen=True)
class Trust:
    minimum_tcb: Mapping[str, Tcb] = field(default_factory=dict)  # by product
    test_root: x509.Certificate | None = None


def _parse_minimum(text: str) -> tuple[str, Tcb]:
    """PRODUCT:COMPONENT=LEVEL,..."""
    product, _, levels = text.lower().replace(" ", "").partition(":")
    pairs = [level.partition("=") for level in levels.split(",")]
    products = [*certificates.AMD_ROOTS.values(), TEST]
    require(
        product in products and all(c in TCB_COMPONENTS and n.isdecimal() for c, _, n in pairs),
        f"the minimum TCB {text!r} is not like genoa:snp=27,microcode=86; the products are "
        f"{', '.join(products)}, and the components {', '.join(TCB_COMPONENTS)}",
    )
    tcb = {component: int(level) for component, _, level in pairs}
    require(len(tcb) == len(pairs), f"the minimum TCB {text!r} names a component twice")
    return product, tcb


def parse_minimums(texts: Iterable[str], source: object) -> dict[str, Tcb]:
    """By product. A repeat is refused, since it could lower or drop the level before it."""
    minimums: dict[str, Tcb] = {}
    for product, tcb in map(_parse_minimum, texts):
        require(
            product not in minimums,
            f"{source} names {product} twice; give its levels together, with commas between them",
        )
        minimums[product] = tcb
    return minimums


def _issuer(certificate: x509.Certificate, others: Sequence[x509.Certificate]) -> x509.Certificate:
    for other in others:
        try:
            certificate.verify_directly_issued_by(other)
            return other
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            continue
    name = certificate.subject.rfc4514_string().split(",")[0]
    raise SealError(f"no certificate of the chain has signed {name}; is it another product's?")


def _check_chain(
    leaf: x509.Certificate, chain: Sequence[x509.Certificate], trust: Trust, at: datetime
) -> str:
    middle = _issuer(leaf, chain)
    root = _issuer(middle, chain)
    for each in (leaf, middle, root):
        first, last = each.not_valid_before_utc, each.not_valid_after_utc
        require(first <= at <= last, f"a certificate is valid only from {first:%F} to {last:%F}")
    if product := certificates.AMD_ROOTS.get(certificates.fingerprint(root)):
        return product
    require(root == trust.test_root, "the chain leads to a root that is not AMD's")
    return TEST


def signed_by(report: Report, leaf: x509.Certificate) -> bool:
    key = leaf.public_key()
    if report.number("sig_algo") != ECDSA_P384_SHA384 or not isinstance(
        key, ec.EllipticCurvePublicKey
    ):
        return False
    try:
        signature = encode_dss_signature(*report.signature())
        key.verify(signature, report.data[:SIGNED], ec.ECDSA(hashes.SHA384()))
    except InvalidSignature:
        return False
    return True


def _check_minimum(report: Report, minimum: Tcb) -> None:
    # A guest that was launched under older firmware may have been broken into back then.
    for name in ("reported_tcb", "launch_tcb"):
        for component, least in minimum.items():
            level = report.tcb(name).get(component, 0)
            require(
                level >= least, f"the {name} has {component}={level}, below the minimum {least}"
            )


def _check_policy(report: Report) -> None:
    require(not report.number("policy") & POLICY_DEBUG, "the guest's policy allows debugging")
    require(not report.number("policy") & POLICY_MIGRATION, "the guest's policy allows migration")
    require(report.number("vmpl") == 0, f"the report is from VMPL {report.number('vmpl')}, not 0")


def appraise(
    report: Report,
    leaf: x509.Certificate,
    chain: Sequence[x509.Certificate],
    trust: Trust,
    at: datetime,
) -> str:
    """Returns the product whose root the chain leads to."""
    product = _check_chain(leaf, chain, trust, at)
    require(signed_by(report, leaf), "the report's signature is not valid")
    if mismatch := certificates.mismatch(leaf, report):
        raise SealError(mismatch)
    _check_minimum(report, trust.minimum_tcb.get(product, {}))
    _check_policy(report)
    return product


def appraise_cached(
    report: Report, cache: Sequence[x509.Certificate], trust: Trust, at: datetime
) -> str:
    """The same, with the certificates that the owner has collected, and a minimum required."""
    leaves = [each for each in cache if not certificates.mismatch(each, report)]
    require(
        leaves,
        f"the owner's certs folder has no {certificates.signer(report)} certificate for chip "
        f"{report.show('chip_id')} at TCB {report.show('reported_tcb')}; "
        "an emulated guest needs --test-root",
    )
    # AMD issues a certificate anew on each request, and the latest expires last.
    leaf = max(leaves, key=lambda each: (signed_by(report, each), each.not_valid_after_utc))
    product = appraise(report, leaf, cache, trust, at)
    require(
        product == TEST or product in trust.minimum_tcb,
        f"the owner has set no minimum TCB for {product}; add one to settings.toml",
    )
    return product
