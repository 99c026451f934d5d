"""The three steps of Trustee's Key Broker Service protocol, and the decision at each."""

import base64
import hashlib
import json
import secrets
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jwcrypto import jwe, jwk, jwt
from jwcrypto.common import JWException

from slurm_tee_seal.broker.groups import Groups, Member, parse_member
from slurm_tee_seal.broker.ledger import Ledger
from slurm_tee_seal.errors import SealError, parsing, require
from slurm_tee_seal.files import canonical
from slurm_tee_seal.manifest import Manifest, digest_of
from slurm_tee_seal.snp.measurement import Shape, parse_shape
from slurm_tee_seal.snp.report import from_evidence
from slurm_tee_seal.verifier import Verifier

VERSION = "0.4.0"
KEY_PATH = "/kbs/v0/resource/default/sealed/"
PEERS = "peers"  # in place of a digest: the WireGuard keys of the guest's run
KEY_WRAP = "ECDH-ES+A256KW"
SESSION_SECONDS = 300
MAX_SESSIONS = 65536
Json = dict[str, Any]


@dataclass
class Challenge:
    nonce: str
    shape: Shape


@dataclass
class Grant:
    manifest: Manifest
    key: jwk.JWK
    member: Member | None


class _Sessions:
    """Oldest first, so that those who never come back make room."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[float, Challenge | Grant]] = {}
        self._lock = threading.Lock()

    def put(self, session: str, state: Challenge | Grant) -> None:
        with self._lock:
            self._open[session] = time.monotonic() + SESSION_SECONDS, state
            if len(self._open) > MAX_SESSIONS:
                del self._open[next(iter(self._open))]

    def get(self, session: str, *, remove: bool) -> Challenge | Grant | None:
        with self._lock:
            end, state = (self._open.pop if remove else self._open.get)(session, (0.0, None))
        return state if time.monotonic() < end else None


def _guest_key(fields: Json) -> jwk.JWK:
    require(fields["kty"] == "EC" and fields["alg"] == KEY_WRAP, f"the key must be for {KEY_WRAP}")
    try:
        key = jwk.JWK(**{name: fields[name] for name in ("kty", "crv", "x", "y")})
        key.get_op_key("wrapKey")
    except JWException as error:
        raise SealError(f"the guest's key is malformed: {error}") from None
    return key


class Broker:
    """Each step raises SealError to refuse, and adds what it has learnt to `facts`."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self.home = verifier.home
        self.ledger = Ledger(self.home.path)
        self._sessions = _Sessions()
        self._groups = Groups()
        self._token_key = jwk.JWK.from_pem(self.home.credentials.read_bytes())

    def auth(self, request: Json) -> tuple[str, Json]:
        """Returns the session's cookie, and its challenge."""
        with parsing("the request"):
            require(request["version"] == VERSION, f"this broker speaks version {VERSION}")
            require(request["tee"] == "snp", "this broker accepts only SEV-SNP guests")
            shape = parse_shape(request["extra-params"])
        session, nonce = secrets.token_hex(16), base64.b64encode(secrets.token_bytes(32)).decode()
        self._sessions.put(session, Challenge(nonce, shape))
        return session, {"nonce": nonce, "extra-params": {}}

    def _check_in_force(self, manifest: Manifest) -> None:
        require(not self.home.is_revoked(manifest.digest()), "the owner has revoked the manifest")
        in_date = datetime.now(UTC) < datetime.fromisoformat(manifest.expires)
        require(in_date, f"the manifest expired at {manifest.expires}")

    def _take_run(self, manifest: Manifest) -> int:
        if run := self.ledger.take_run(manifest.digest(), manifest.runs):
            return run
        raise SealError(f"the manifest's runs are used up: it allows {manifest.runs}")

    def _secret(self, grant: Grant, name: str) -> str:
        if name == PEERS and grant.member:
            return json.dumps(self._groups.keys(grant.member, grant.manifest.nodes))
        listed = any(part.kind == "age" and part.digest == name for part in grant.manifest.parts)
        require(listed, "the manifest is not approved for this data")
        return self.home.key(name)

    def attest(self, session: str, attestation: Json, facts: Json) -> Json:
        challenge = self._sessions.get(session, remove=True)
        if not isinstance(challenge, Challenge):
            raise SealError("the nonce is unknown, too old or already used")
        with parsing("the attestation"):
            evidence, runtime = attestation["tee-evidence"], attestation["runtime-data"]
            report = from_evidence(evidence["primary_evidence"]["attestation_report"])
            facts |= {
                name: report.show(name) for name in ("chip_id", "reported_tcb", "measurement")
            }
            facts["manifest"] = report.show("host_data")
            key = _guest_key(runtime["tee-pubkey"])
            bound = {
                "nonce": challenge.nonce,
                "tee-pubkey": runtime["tee-pubkey"],
                "additional-evidence": evidence["additional_evidence"],
            }
            binding = hashlib.sha384(canonical(bound)).digest().ljust(64, b"\0")
            init_data = digest_of(attestation["init-data"]["body"])

        manifest, facts["protection"] = self._verifier.check(
            report, challenge.shape, datetime.now(UTC), self.home.approved
        )
        require(report.raw("report_data") == binding, "the report is not for this nonce and key")
        require(init_data == manifest.digest(), "the init-data is not the launch's HOST_DATA")
        self._check_in_force(manifest)
        member = None
        if manifest.nodes > 1:
            member = parse_member(manifest, bound["additional-evidence"])
            facts |= {"node": member.rank, "wireguard_key": member.key}
            facts["run"] = self._groups.join(member, lambda: self._take_run(manifest))
        else:
            facts["run"] = self._take_run(manifest)

        self._sessions.put(session, Grant(manifest, key, member))
        claims = {"exp": int(time.time()) + SESSION_SECONDS, "tee-pubkey": runtime["tee-pubkey"]}
        claims |= {name: facts[name] for name in ("manifest", "measurement", "protection")}
        token = jwt.JWT(header={"alg": "ES256", "typ": "JWT"}, claims=claims)
        token.make_signed_token(self._token_key)
        return {"token": token.serialize()}

    def resource(self, session: str, name: str, facts: Json) -> Json:
        grant = self._sessions.get(session, remove=False)
        if not isinstance(grant, Grant):
            raise SealError("the session has not attested, or is too old")
        facts["manifest"] = grant.manifest.digest()
        self._check_in_force(grant.manifest)
        sealed = jwe.JWE(self._secret(grant, name), json.dumps({"alg": KEY_WRAP, "enc": "A256GCM"}))
        sealed.add_recipient(grant.key)
        # The compact form has the ephemeral key in the protected header, as Trustee's answer does.
        names = ("protected", "encrypted_key", "iv", "ciphertext", "tag")
        return dict(zip(names, sealed.serialize(compact=True).split("."), strict=True))
