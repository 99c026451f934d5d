"""Verifies a job's receipt, then decrypts its results. guest/sealed/results.c makes both."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jwcrypto import jwk, jws
from jwcrypto.common import JWException

from slurm_tee_seal import age, archive, parts
from slurm_tee_seal.carrier import LOGS, LOGS_RECEIPT, RECEIPT, RESULTS
from slurm_tee_seal.errors import SealError, parsing, require
from slurm_tee_seal.files import canonical, new_folder, read_small, versioned
from slurm_tee_seal.manifest import Manifest, node_folder
from slurm_tee_seal.snp.measurement import parse_shape
from slurm_tee_seal.snp.report import Report
from slurm_tee_seal.verifier import NOT_PROTECTED, Verifier

_WORST_FIRST = ("failed", "stopped", "completed")


@dataclass
class Claims:
    manifest: str
    task: int | None
    node: int
    peers: str  # the digest of the nodes' WireGuard keys, which tells runs apart; empty for one
    outcome: str
    sha256: str
    size: int
    memory: int | None = None  # bytes, as the guest's kernel counts them
    scratch: int | None = None
    shortage: str | None = None  # which of the two ran out
    logs_only: bool = False

    def file(self) -> str:
        return LOGS if self.logs_only else RESULTS


@dataclass
class Opened:
    protection: str
    outcome: str  # completed, failed or stopped
    task: int | None
    nodes: list[Claims]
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


def _verify(verifier: Verifier, folder: Path, expected: str, rank: int) -> tuple[Claims, str]:
    """What the guest signed, and its protection."""
    file = folder / RECEIPT
    if not file.exists() and (folder / LOGS_RECEIPT).exists():
        file = folder / LOGS_RECEIPT
    require(file.exists(), f"{folder} has no {RECEIPT}: the job did not finish sending its results")
    with parsing(file):
        receipt = versioned(read_small(file), file)
        report = Report(base64.urlsafe_b64decode(receipt["report"] + "=="))
        shape = parse_shape(receipt["shape"])
        manifest, protection = verifier.check(
            report, shape, datetime.now(UTC), verifier.home.openable
        )
        require(manifest.digest() == expected, "the results are those of another manifest")
        bound = report.raw("report_data") == key_binding(receipt["key"])
        require(bound, "the receipt's key is not the one that its report vouches for")
        claims = Claims(**_signed_claims(receipt))
    require(claims.manifest == expected, "the receipt names another manifest")
    require(claims.node == rank, f"{folder} holds the results of node {claims.node}")
    found = (folder / claims.file()).stat().st_size
    require(
        found == claims.size,
        f"{folder / claims.file()} has {found} bytes, and its receipt says {claims.size}",
    )
    return claims, protection


def _decrypt(file: Path, claims: Claims, identity: Path, output: Path) -> list[str]:
    """One pass, so that the bytes that were checked are the ones that were decrypted."""
    left_out: list[str] = []
    output.mkdir(exist_ok=True)
    with parts.progress_bar("decrypting", claims.size) as bar:
        digest = age.decrypt(
            file, identity, lambda pipe: left_out.extend(archive.extract(pipe, output)), bar.update
        )
    require(digest == claims.sha256, f"{file} is not the file that the guest signed for")
    return left_out


def _wanted_index(folder: Path, expected: Manifest, given: int | None) -> int | None:
    """By the name as it was typed: the host may have made it a link to another task's folder."""
    if not expected.array:
        require(given is None, "the bundle is no array; drop --index")
    elif given is None:
        named = re.fullmatch(r"slurm-\d+_(\d+)(\.\d+)?\.sealed", folder.name)
        if not named:
            raise SealError(f"{folder} is not named slurm-JOBID_INDEX.sealed; give --index")
        return int(named[1])
    return given


def open_results(
    verifier: Verifier,
    folder: Path,
    expected: Manifest,
    identity: Path,
    output: Path,
    index: int | None,
) -> Opened:
    nodes = verifier.home.openable(expected.digest()).nodes
    index = _wanted_index(folder, expected, index)
    sources = [node_folder(folder, rank, nodes) for rank in range(nodes)]
    verified = [_verify(verifier, each, expected.digest(), n) for n, each in enumerate(sources)]
    signed = [claims for claims, _ in verified]
    runs = {(claims.task, claims.peers) for claims in signed}
    require(len(runs) == 1, "the nodes' results are from different runs")
    task = signed[0].task
    require(task == index, f"{folder} holds the results of array index {task}, not {index}")
    protection = min((protection for _, protection in verified), key=lambda p: p != NOT_PROTECTED)
    outcome = min((claims.outcome for claims in signed), key=_WORST_FIRST.index)
    opened = Opened(protection, outcome, task, signed, [])
    with new_folder(output, 0o700) as draft:
        for source, claims in zip(sources, signed, strict=True):
            target = node_folder(draft, claims.node, nodes)
            opened.left_out += _decrypt(source / claims.file(), claims, identity, target)
    return opened
