"""Verifies a job's receipt, then decrypts its results. guest/sealed/results.c makes both."""

import base64
import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jwcrypto import jwk, jws
from jwcrypto.common import JWException

from slurm_tee_seal import age, archive, parts
from slurm_tee_seal.errors import SealError, parsing, require
from slurm_tee_seal.files import canonical, new_folder, read_small, versioned
from slurm_tee_seal.snp.measurement import parse_shape
from slurm_tee_seal.snp.report import Report
from slurm_tee_seal.verifier import Verifier

RECEIPT = "receipt.json"
RESULTS = "results.age"


@dataclass
class Opened:
    protection: str
    outcome: str  # completed, failed or stopped
    task: int | None
    left_out: list[str]


def key_binding(key: dict[str, str]) -> bytes:
    """REPORT_DATA for a receipt's key. The broker's exchange uses another digest."""
    return hashlib.sha512(canonical({"receipt-key": key})).digest()


def _signed_claims(receipt: dict[str, Any]) -> dict[str, Any]:
    try:
        signed = jws.JWS()
        signed.deserialize(json.dumps(receipt["signed"]), jwk.JWK(**receipt["key"]), "ES256")
    except JWException:
        raise SealError("the receipt's signature is not valid") from None
    claims: dict[str, Any] = json.loads(signed.payload)
    return claims


def open_results(
    verifier: Verifier, folder: Path, expected: str, identity: Path, output: Path
) -> Opened:
    """`expected` is the digest of the manifest that the results must be of."""
    file = folder / RECEIPT
    require(file.exists(), f"{folder} has no {RECEIPT}: the job did not finish sending its results")
    with parsing(file):
        receipt = versioned(read_small(file), file)
        report = Report(base64.urlsafe_b64decode(receipt["report"] + "=="))
        manifest, protection = verifier.check(
            report, parse_shape(receipt["shape"]), datetime.now(UTC)
        )
        require(manifest.digest() == expected, "the results are those of another manifest")
        bound = report.raw("report_data") == key_binding(receipt["key"])
        require(bound, "the receipt's key is not the one that its report vouches for")
        claims = _signed_claims(receipt)
        require(claims["manifest"] == expected, "the receipt names another manifest")
        opened = Opened(protection, claims["outcome"], claims["task"], [])
        size, digest = claims["size"], claims["sha256"]

    found = (folder / RESULTS).stat().st_size
    require(found == size, f"{folder / RESULTS} has {found} bytes, and its receipt says {size}")
    # One pass, so that the bytes that were checked are the ones that were decrypted.
    with new_folder(output, 0o700) as draft, parts.progress_bar("decrypting", size) as bar:
        decrypted = age.decrypt(
            folder / RESULTS,
            identity,
            lambda pipe: opened.left_out.extend(archive.extract(pipe, draft)),
            bar.update,
        )
        require(
            decrypted == digest, f"{folder / RESULTS} is not the file that the guest signed for"
        )
    return opened
