"""A site that departs from the manifest gets no key, and no result accepted. Nothing boots here."""

import base64
import dataclasses
import json
import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from jwcrypto import jwk, jws

from sealing import rig
from slurm_tee_seal import age, manifest, parts
from slurm_tee_seal.broker import protocol
from slurm_tee_seal.snp import authority


def assert_no_key(owner, ran, words):
    assert words in ran.refusal
    assert owner.keys_given() == []
    assert not (ran.results / "receipt.json").exists()


def altered(owner, packed, what):
    other = manifest.load(rig.Owner(owner.new("site"), owner.site).pack("echo other"))
    image = parts.load(owner.data({"x": b"x"}, "--public"))[0]
    changes = {
        "script": {"parts": (other.parts[0], *packed.parts[1:])},
        "image": {"parts": (packed.parts[0], image)},
        "recipient": {"recipient": age.new_key().recipient},
        "runs": {"runs": 100},
    }
    return dataclasses.replace(packed, **changes[what])


@pytest.mark.parametrize("what", ["script", "image", "recipient", "runs"])
def test_another_manifest_gets_no_key(owner, what):
    bundle = owner.pack()
    other = altered(owner, manifest.load(bundle), what)
    # Launched under the approved digest, the guest notices. Under its own, the broker does.
    assert_no_key(owner, owner.run(bundle, text=other.text()), "not the one that the guest was")
    assert owner.decisions() == []
    (bundle / manifest.FILE).write_text(other.text())
    assert_no_key(owner, owner.run(bundle), "not one that the owner approved")
    assert [(d["granted"], d["manifest"]) for d in owner.decisions()] == [(False, other.digest())]


@pytest.mark.parametrize("file", ["initrd.img", "cmdline", "vmlinuz"])
def test_another_system_gets_no_key_and_uses_no_run(owner, site, file):
    bundle = owner.pack()
    system = shutil.copytree(site.system, owner.new("system"))
    rig.flip(system / file, 0)
    processor = owner.processor(manifest.load(bundle).digest(), system)
    assert_no_key(owner, owner.run(bundle, reporter=processor.report), "measurement is not")
    assert owner.run(bundle).outcome == "completed"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"policy": 0xB0000}, "allows debugging"),
        ({"policy": 0x70000}, "allows migration"),
        ({"vmpl": 1}, "from VMPL 1"),
        ({"chip_id": b"?" * 64}, "has no SEV-VCEK certificate for chip"),
    ],
)
def test_a_weak_launch_gets_no_key(owner, fields, words):
    bundle = owner.pack()
    processor = owner.processor(manifest.load(bundle).digest(), **fields)
    assert_no_key(owner, owner.run(bundle, reporter=processor.report), words)


@pytest.mark.parametrize(
    ("least", "launch", "words"), [(4, 4, "reported_tcb"), (3, 2, "launch_tcb")]
)
def test_old_firmware_gets_no_key(owner, least, launch, words):
    settings = owner.home / "settings.toml"
    settings.write_text(settings.read_text().replace("[]", f'["test:snp={least}"]'))
    bundle = owner.pack()
    tcb = authority.TCB | {"snp": launch}
    processor = owner.processor(manifest.load(bundle).digest(), launch_tcb=tcb)
    with rig.broker(owner.home, owner.test_root) as owner.address:
        assert_no_key(owner, owner.run(bundle, reporter=processor.report), f"the {words} has snp=")


def test_an_emulated_guest_needs_its_root_named_even_if_it_is_in_the_cache(owner):
    bundle = owner.pack()
    results = owner.run(owner.pack()).results
    (owner.home / "decisions.jsonl").unlink()
    shutil.copy(owner.test_root, owner.home / "certs")
    with rig.broker(owner.home, None) as owner.address:
        assert_no_key(owner, owner.run(bundle), "a root that is not AMD's")
    assert "a root that is not AMD's" in owner.open(results, bundle, test_root=False).stderr


def test_a_replayed_report_gets_no_key(owner):
    bundle = owner.pack("true", "--runs", "5")
    processor, seen = owner.processor(manifest.load(bundle).digest()), []

    def recording(data):
        seen.append(processor.report(data))
        return seen[-1]

    assert owner.run(bundle, reporter=recording).outcome == "completed"
    (owner.home / "decisions.jsonl").unlink()
    ran = owner.run(bundle, reporter=lambda _: seen.pop(0))
    assert_no_key(owner, ran, "not for this nonce and key")


def test_an_expired_manifest_gets_no_key(owner, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(hours=2)

    bundle = owner.pack("true", "--expires", "1h")
    monkeypatch.setattr(protocol, "datetime", Later)
    assert_no_key(owner, owner.run(bundle), "expired at")


def test_a_used_up_manifest_gets_no_key_from_a_restarted_broker(owner):
    bundle = owner.pack("true", "--runs", "2")
    assert [owner.run(bundle).outcome for _ in range(2)] == ["completed"] * 2
    assert [d["run"] for d in owner.decisions() if "run" in d] == [1, 2]
    (owner.home / "decisions.jsonl").unlink()
    with rig.broker(owner.home, owner.test_root) as owner.address:
        assert_no_key(owner, owner.run(bundle), "used up")


def test_a_revoked_manifest_gets_no_key(owner):
    bundle = owner.pack()
    rig.must_seal("revoke", "--home", owner.home, bundle)
    assert_no_key(owner, owner.run(bundle), "revoked")


def test_no_key_is_given_while_the_revocations_cant_be_read(owner):
    bundle = owner.pack()
    revoked = owner.home / "revoked"
    revoked.rmdir()
    revoked.symlink_to(revoked)
    assert_no_key(owner, owner.run(bundle), "can't tell if the manifest is revoked")


def test_a_false_broker_is_told_nothing(owner):
    bundle = owner.pack()
    false = owner.new("false")
    rig.must_seal("init", "--home", false)
    with rig.broker(false, owner.test_root) as owner.address:
        assert_no_key(owner, owner.run(bundle), "the broker's key is not the one in the manifest")
    assert not (false / "decisions.jsonl").exists()


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("how", ["header", "block", "last", "short", "swapped", "forged"])
def test_a_changed_input_gives_no_result(owner, index, how):
    (owner.folder / "input").write_bytes(os.urandom(300_000))
    data = owner.data({"a": os.urandom(300_000)})
    bundle = owner.pack("true", "--input", owner.folder / "input", "--data", f"d={data}")
    part = (bundle / f"part-{index}").resolve()
    if how == "short":
        os.truncate(part, 200_000)
    elif how == "swapped":
        shutil.copyfile(bundle / f"part-{2 - index}", part)
    elif how == "forged":
        # Valid under age and of the same size, so that only the manifest's digest can tell.
        key = owner.home / "keys" / manifest.load(bundle).parts[index].digest
        plain = subprocess.check_output(["age", "-d", "-i", key, part])
        part.write_bytes(subprocess.check_output(["age", "-e", "-i", key], input=plain))
    else:
        rig.flip(part, {"header": 60, "block": 150_000, "last": part.stat().st_size - 1}[how])
    ran = owner.run(bundle)
    assert f"part-{index} of the bundle is not what the manifest names" in ran.refusal
    assert not (ran.results / "receipt.json").exists()


def signed_anew(receipt, key, **changes):
    claims = json.loads(base64.urlsafe_b64decode(receipt["signed"]["payload"] + "=="))
    signed = jws.JWS(json.dumps(claims | changes))
    signed.add_signature(key, protected={"alg": "ES256"})
    return json.loads(signed.serialize())


def test_only_whole_and_true_results_open(owner):
    bundle = owner.pack("for _ in {1..20000}; do echo 0123456789; done >out; exit 1", "--runs", "2")
    good, second = owner.run(bundle).results, owner.run(bundle).results
    receipt = json.loads((good / "receipt.json").read_text())
    content = (good / "results.age").read_bytes()
    identity = owner.home / "identity.txt"
    plain = subprocess.check_output(["age", "-d", "-i", identity], input=content)
    forged = plain.replace(b"0123456789", b"9876543210")
    forged = subprocess.check_output(["age", "-r", age.recipient_of(identity)], input=forged)
    key = jwk.JWK.generate(kty="EC", crv="P-256")
    own = {"signed": signed_anew(receipt, key, outcome="completed")}
    report = bytearray(base64.urlsafe_b64decode(receipt["report"] + "=="))
    report[0x50] ^= 1

    for changes, results, words in [
        ({}, content[:-1], "and its receipt says"),
        ({}, content[:65_000], "and its receipt says"),
        ({}, content + b"x", "and its receipt says"),
        ({}, content[:99_999] + bytes(99) + content[100_098:], "failed to decrypt"),
        ({}, forged, "not the file that the guest signed for"),
        ({}, (second / "results.age").read_bytes(), "not the file that the guest signed for"),
        (own, content, "the receipt's signature is not valid"),
        (own | {"key": key.export_public(as_dict=True)}, content, "its report vouches for"),
        ({"report": base64.urlsafe_b64encode(report).decode()}, content, "report's signature"),
        ({"shape": receipt["shape"] | {"vcpus": 2}}, content, "measurement is not"),
        ({"signed": receipt["signed"] | {"signature": ""}}, content, "signature is not valid"),
        ({"format": 2}, content, "use a later release"),
        ({"report": None}, content, "malformed"),
    ]:
        folder = owner.new("changed")
        folder.mkdir()
        (folder / "receipt.json").write_text(json.dumps(receipt | changes))
        (folder / "results.age").write_bytes(results)
        opened = owner.open(folder, bundle)
        assert (opened.status, words in opened.stderr) == (1, True), (words, opened.stderr)

    assert "those of another manifest" in owner.open(good, owner.pack()).stderr
    (second / "receipt.json").unlink()
    assert "has no receipt.json" in owner.open(second, bundle).stderr
    # The label is for people who read the file. What `open` says comes from the chain.
    (good / "receipt.json").write_text(json.dumps(receipt | {"protection": "sev-snp"}))
    assert "protection: NOT PROTECTED\noutcome: failed" in owner.open(good, bundle).stdout


def test_an_expected_manifest_gets_no_key(owner, site):
    bundle = owner.pack("cat d/a", "--data", f"d={owner.data({'a': b'secret'})}")
    theirs = altered(owner, manifest.load(bundle), "recipient")
    (bundle / manifest.FILE).write_text(theirs.text())
    options = ["--home", owner.home, "--system", site.system, "--digest", theirs.digest()]
    rig.must_seal("expect", bundle, *options)
    assert_no_key(owner, owner.run(bundle), "not one that the owner approved")


def test_results_open_only_as_those_of_their_own_array_index(owner):
    bundle = owner.pack("true", "--array", "0-5")
    results = owner.run(bundle, task=5).results
    assert "give --index" in owner.open(results, bundle).stderr
    assert "array index 5, not 0" in owner.open(results, bundle, "--index", "0").stderr
    assert owner.open(results, bundle, "--index", "5").status == 0
    results = results.rename(owner.folder / "slurm-9_5.sealed")
    assert owner.open(results, bundle).status == 0
    for name, status in [
        ("slurm-9_4.sealed", 1),
        ("slurm-9_4.5.sealed", 1),
        ("slurm-9_5.1.sealed", 0),
    ]:
        (owner.folder / name).symlink_to(results)
        opened = owner.open(owner.folder / name, bundle)
        assert (opened.status, "index 5, not 4" in opened.stderr) == (status, status == 1)
    assert "drop --index" in owner.open(results, owner.pack(), "--index", "5").stderr
