"""The broker, as a client written from Trustee's description of the protocol sees it."""

import base64
import hashlib
import http.client
import json
import ssl
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jwcrypto import jwe, jwk

from sealing.rig import seal
from slurm_tee_seal import manifest
from slurm_tee_seal.broker import protocol
from slurm_tee_seal.snp.report import FIELDS, Report

SHAPE = {"vcpus": 1, "cpu_signature": 0xA00F11}


def evidence(report):
    forms = {
        "number": report.number,
        "bytes": lambda name: list(report.raw(name)),
        "tcb": lambda name: report.tcb(name) | {"fmc": None},
        "release": lambda name: dict(
            zip(["build", "minor", "major"], report.raw(name), strict=True)
        ),
        "signature": lambda name: {"r": [*report.raw(name)[:72]], "s": [*report.raw(name)[72:]]},
    }
    return {name: forms[form](name) for name, (_, _, form) in FIELDS.items()}


class Client:
    def __init__(self, owner, bundle):
        self.owner, self.cookie = owner, ""
        self.text = (bundle / manifest.FILE).read_text()
        self.key = jwk.JWK.generate(kty="EC", crv="P-256")
        self.tls = ssl.create_default_context(cafile=owner.home / "broker.pem")
        self.tls.check_hostname = False

    def call(self, path, body=None, headers=None):
        connection = http.client.HTTPSConnection(self.owner.address, context=self.tls, timeout=60)
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = {"Cookie": self.cookie} | (headers or {})
        connection.request("GET" if body is None else "POST", f"/kbs/v0/{path}", content, headers)
        answer = connection.getresponse()
        self.cookie = answer.getheader("Set-Cookie", self.cookie)
        fields = json.load(answer)
        connection.close()
        assert answer.status == (401 if "detail" in fields else 200)
        return fields

    def attestation(self):
        nonce = self.call("auth", {"version": "0.4.0", "tee": "snp", "extra-params": SHAPE})[
            "nonce"
        ]
        public = self.key.export_public(as_dict=True) | {"alg": "ECDH-ES+A256KW"}
        runtime = {"nonce": nonce, "tee-pubkey": public}
        bound = json.dumps(runtime | {"additional-evidence": ""}, sort_keys=True, separators=",:")
        processor = self.owner.processor(hashlib.sha256(self.text.encode()).hexdigest())
        report = Report(processor.report(hashlib.sha384(bound.encode()).digest() + bytes(16)))
        primary = {"attestation_report": evidence(report), "cert_chain": None}
        return {
            "init-data": {"format": "toml", "body": self.text},
            "runtime-data": runtime,
            "tee-evidence": {"primary_evidence": primary, "additional_evidence": ""},
        }

    def fetch(self, bundle, index=0):
        return self.call(f"resource/default/sealed/{manifest.load(bundle).parts[index].digest}")


def test_a_manifest_is_init_data(owner):
    document = tomllib.loads((owner.pack() / manifest.FILE).read_text())
    assert (document["version"], document["algorithm"]) == ("0.1.0", "sha256")
    assert json.loads(document["data"]["manifest.json"])["format"] == 1


def test_a_session_gets_the_keys_of_its_own_manifest_and_no_others(owner):
    bundle, other = owner.pack(), owner.pack("true", "--data", f"d={owner.data({'a': b'a'})}")
    client = Client(owner, bundle)
    assert "has not attested" in client.fetch(bundle)["detail"]
    attestation = client.attestation()
    assert "has not attested" in client.fetch(bundle)["detail"]
    assert client.call("attest", attestation)["token"].count(".") == 2

    answer = client.fetch(bundle)
    assert "epk" in json.loads(base64.urlsafe_b64decode(answer["protected"] + "=="))
    sealed = jwe.JWE()
    sealed.deserialize(json.dumps(answer), client.key)
    assert sealed.payload.startswith(b"AGE-SECRET-KEY-1")
    for index in (0, 2):
        assert "not approved for this data" in client.fetch(other, index)["detail"]
    assert [d["granted"] for d in owner.decisions()] == [False, False, True, True, False, False]
    assert "AGE-SECRET" not in json.dumps(owner.decisions())


def test_a_nonce_works_once_in_its_own_session_and_not_for_long(owner, monkeypatch):
    client = Client(owner, owner.pack("true", "--runs", "9"))
    attestation = client.attestation()
    assert "token" in client.call("attest", attestation)
    assert "already used" in client.call("attest", attestation)["detail"]
    client.attestation()
    assert "not for this nonce" in client.call("attest", attestation)["detail"]
    monkeypatch.setattr(protocol, "SESSION_SECONDS", 0)
    assert "too old" in client.call("attest", client.attestation())["detail"]


def test_a_report_does_not_serve_another_key_or_other_init_data(owner):
    client = Client(owner, owner.pack())
    attestation = client.attestation()
    other = jwk.JWK.generate(kty="EC", crv="P-256").export_public(as_dict=True)
    attestation["runtime-data"]["tee-pubkey"] |= other
    assert "not for this nonce and key" in client.call("attest", attestation)["detail"]
    attestation = client.attestation()
    attestation["init-data"]["body"] += " "
    assert "init-data" in client.call("attest", attestation)["detail"]


def test_guests_that_call_at_once_get_no_more_than_the_runs(owner):
    bundle = owner.pack("true", "--runs", "3")
    clients = [Client(owner, bundle) for _ in range(12)]
    prepared = [client.attestation() for client in clients]
    with ThreadPoolExecutor(len(clients)) as pool:
        answers = list(pool.map(Client.call, clients, ["attest"] * len(clients), prepared))
    assert sum("token" in answer for answer in answers) == 3


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        (b"{", None, "malformed"),
        (b"[" * 100_000, None, "malformed"),
        (b"", {"Content-Length": str(1 << 40)}, "over 256 KiB"),
        ({"version": "0.1.0"}, None, "speaks version 0.4.0"),
        ({"version": "0.4.0", "tee": "sample"}, None, "only SEV-SNP"),
        (
            {"version": "0.4.0", "tee": "snp", "extra-params": SHAPE | {"vcpus": 9**9}},
            None,
            "range",
        ),
    ],
    ids=["cut", "nested", "huge", "version", "tee", "shape"],
)
def test_a_bad_request_is_refused_and_logged(owner, body, headers, words):
    assert words in Client(owner, owner.pack()).call("auth", body, headers)["detail"]
    assert words in owner.decisions()[-1]["reason"]


def test_any_damage_to_an_attestation_gets_an_answer(owner):
    client = Client(owner, owner.pack("true", "--runs", "1000"))
    junk = st.sampled_from([[], {}, "x", "\ud800", -1, 2**70, 1.5, [256], [[0]], {"fmc": 1}])

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.data(), junk)
    def check(data, value):
        attestation = inner = client.attestation()
        key = data.draw(st.sampled_from(sorted(inner)))
        while isinstance(inner[key], dict) and data.draw(st.integers(0, 7)):
            inner = inner[key]
            key = data.draw(st.sampled_from(sorted(inner)))
        inner[key] = value
        unread = key in ("format", "cert_chain", "nonce")
        assert ("token" in client.call("attest", attestation)) == unread

    check()


def test_a_broker_that_cannot_listen_names_the_address_and_the_remedy(owner):
    done = seal("broker", "--home", owner.home, "--listen", owner.address)
    assert done.status == 1
    assert owner.address.replace(":", ", port ") + ": Address already in use" in done.stderr
    assert "--listen" in done.stderr
