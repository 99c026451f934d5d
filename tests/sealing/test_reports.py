"""verify-report, on reports that real processors signed.

The valid report, its VCEK and both chains are from github.com/virtee/sev at 9cf2adb. The report
that allows debugging, and its VCEK, are from github.com/google/go-sev-guest at af1c107. Both
projects are under Apache-2.0.
"""

import json
from datetime import UTC, datetime

import pytest

from labkit import layout
from sealing.rig import must_seal, seal
from slurm_tee_seal.errors import SealError
from slurm_tee_seal.snp import appraisal, authority, certificates, report

DATA = layout.DATA / "snp"
AT = datetime(2026, 1, 1, tzinfo=UTC)
pytestmark = pytest.mark.filterwarnings("ignore:Parsed a serial number")
real = pytest.mark.skipif(
    not DATA.is_dir(), reason=f"the real reports are not in {DATA}; set SLURM_TEE_DATA"
)


def verify(name="milan", *options, cert=None, chain="milan", at="2026-01-01"):
    files = ["--cert", DATA / f"{cert or name}-vcek.der", "--chain", DATA / f"{chain}-chain.pem"]
    return seal("verify-report", DATA / f"{name}-report.bin", *files, "--at", at, *options)


def milan():
    leaf = certificates.read(DATA / "milan-vcek.der")[0]
    return (
        (DATA / "milan-report.bin").read_bytes(),
        leaf,
        certificates.read(DATA / "milan-chain.pem"),
    )


@real
def test_a_real_report_is_valid_and_its_fields_are_printed():
    done = verify("milan", "--minimum-tcb", "Milan:snp=8, microcode=115")
    assert done.status == 0
    lines = done.stdout.splitlines()
    assert "policy: 0x30000" in lines
    assert "reported_tcb: bootloader=3,tee=0,snp=8,microcode=115" in lines
    assert lines[-1] == "valid under AMD's milan root"


@real
@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        (["milan-debug"], {}, "allows debugging"),
        (["milan"], {"chain": "turin"}, "no certificate of the chain has signed"),
        (["milan-debug"], {"chain": "turin"}, "no certificate of the chain has signed"),
        (["milan"], {"cert": "milan-debug"}, "signature is not valid"),
        (["milan"], {"at": "2031-01-01"}, "valid only from"),
        (["milan"], {"at": "2021-01-01"}, "valid only from"),
        (["milan", "--minimum-tcb", "milan:snp=9"], {}, "snp=8, below the minimum 9"),
        (["milan", "--minimum-tcb", "genoa:snp=1"], {}, "no --minimum-tcb is for milan"),
        (["milan", "--minimum-tcb", "snp=1"], {}, "is not like"),
    ],
)
def test_a_real_report_is_refused(arguments, keywords, words):
    done = verify(*arguments, **keywords)
    assert done.status == 1
    assert words in done.stderr


@real
def test_a_change_to_any_signed_byte_or_to_the_signature_is_refused():
    data, leaf, chain = milan()
    assert appraisal.appraise(report.Report(data), leaf, chain, appraisal.Trust(), AT) == "milan"
    for offset in range(report.SIGNED + 144):
        changed = bytearray(data)
        changed[offset] ^= 1 << offset % 8
        with pytest.raises(SealError, match=r"signature is not valid|version"):
            appraisal.appraise(report.Report(bytes(changed)), leaf, chain, appraisal.Trust(), AT)


@real
def test_the_cache_gives_the_chips_certificate_and_a_minimum_is_required():
    data, _, _ = milan()
    cache = [c for file in sorted(DATA.glob("*.[dp]e[rm]")) for c in certificates.read(file)]
    trust = appraisal.Trust({"milan": {"snp": 8}})
    assert appraisal.appraise_cached(report.Report(data), cache, trust, AT) == "milan"
    with pytest.raises(SealError, match="no minimum TCB for milan"):
        appraisal.appraise_cached(report.Report(data), cache, appraisal.Trust(), AT)
    with pytest.raises(SealError, match="no SEV-VCEK certificate for chip d49554ec"):
        appraisal.appraise_cached(report.Report(data), milan()[2], trust, AT)


def verify_emulated(folder, tmp_path, *options, **fields):
    (tmp_path / "report").write_bytes(authority.Authority(folder, fields).report(bytes(64)))
    chain = folder / "chain.pem"
    return seal("verify-report", tmp_path / "report", "--cert", chain, "--chain", chain, *options)


def test_the_test_authority_counts_only_when_its_own_root_is_named(site, tmp_path):
    must_seal("test-authority", tmp_path / "other")
    for options in ([], ["--test-root", tmp_path / "other/chain.pem"]):
        assert "not AMD's" in verify_emulated(site.authority, tmp_path, *options).stderr
    done = verify_emulated(site.authority, tmp_path, "--test-root", site.authority / "chain.pem")
    assert done.status == 0
    assert "NOT PROTECTED" in done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("minimums", "words"),
    [
        (["test:snp=99", "Test:microcode=1"], "names test twice"),
        (["test:snp=99,snp=1"], "names a component twice"),
    ],
)
def test_a_repeated_minimum_is_refused_wherever_it_is_given(site, tmp_path, minimums, words):
    options = [f"--minimum-tcb={minimum}" for minimum in minimums]
    root, home = site.authority / "chain.pem", tmp_path / "home"
    assert words in verify_emulated(site.authority, tmp_path, "--test-root", root, *options).stderr
    assert words in seal("init", "--home", home, *options).stderr
    assert not home.exists()
    must_seal("init", "--home", home)
    settings = home / "settings.toml"
    settings.write_text(settings.read_text().replace("[]", json.dumps(minimums)))
    assert words in seal("revoke", "--home", home, "bundle").stderr


def test_a_vlek_serves_only_a_report_that_says_so(tmp_path):
    authority.create(tmp_path / "vlek", "SEV-VLEK")
    arguments = tmp_path / "vlek", tmp_path, "--test-root", tmp_path / "vlek/chain.pem"
    assert verify_emulated(*arguments, key_info=1 << 2, chip_id=bytes(64)).status == 0
    assert "named SEV-VCEK" in verify_emulated(*arguments).stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"chip_id": b"x" * 64}, "for another chip"),
        ({"reported_tcb": authority.TCB | {"snp": 99}}, "snp=99, and its certificate does not"),
        ({"key_info": 7 << 2}, "neither a VCEK nor a VLEK"),
    ],
)
def test_a_report_must_agree_with_its_certificate(site, tmp_path, fields, words):
    root = ["--test-root", site.authority / "chain.pem"]
    done = verify_emulated(site.authority, tmp_path, *root, **fields)
    assert (done.status, words in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("size", "words"),
    [(0, "has 0"), (1183, "has 1183"), (1185, "has 1185"), (1 << 20, "over 64 KiB")],
)
def test_a_file_of_another_size_is_no_report(site, tmp_path, size, words):
    (tmp_path / "report").write_bytes(bytes(size))
    chain = site.authority / "chain.pem"
    done = seal("verify-report", tmp_path / "report", "--cert", chain, "--chain", chain)
    assert done.status == 1
    assert words in done.stderr
