"""What a job finds and leaves, with the guest's real program and the real broker, but no boot."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import wait_for
from sealing.rig import must_seal, seal
from slurm_tee_seal import carrier, manifest


def test_a_job_gets_what_was_packed_and_its_results_open(owner, monkeypatch):
    reads = owner.folder / "reads é"
    (reads / "deep").mkdir(parents=True)
    (reads / "deep" / ("n" * 200)).write_bytes(content := os.urandom(3_000_001))
    monkeypatch.setenv("PASSED", "a b\n'c'")
    monkeypatch.setenv("KEPT_BACK", "x")
    script = """
        cat 'reads é'/deep/* >copy; cat cohort/a genome/b
        echo "$UID $PWD $1|$2|$PASSED|$SET|$KEPT_BACK|$SLURM_TEE_PROTECTION"
        echo warning >/dev/stderr; echo x >'reads é/new' || echo read-only
        mkdir closed; echo in >closed/file; chmod 0 closed; ln -s closed/file near; ln -s /etc far
        ln copy twin; sleep 1000 &
    """
    options = ["--input", f"{reads}/", "--env", "PASSED", "--env", "SET=1=2"]
    options += ["--data", f"cohort={owner.data({'a': b'secret '})}"]
    options += ["--data", f"genome={owner.data({'b': b'public '}, '--public')}"]
    bundle = owner.pack(script, "one", "t w o", *options)
    ran = owner.run(bundle)
    assert ran.outcome == "completed", ran.refusal
    opened = owner.open(ran.results, bundle)
    assert opened.status == 0, opened.stderr

    out = opened.output
    assert (
        out / "stdout"
    ).read_text() == "secret public 1000 /work one|t w o|a b\n'c'|1=2||emulated\nread-only\n"
    assert (out / "stderr").read_text().startswith("warning\n")
    assert (out / "status").read_text() == "0\n"
    assert sorted(os.listdir(out / "work")) == ["closed", "copy", "near", "twin"]
    assert (out / "work/copy").read_bytes() == (out / "work/twin").read_bytes() == content
    assert (out / "work/near").read_text() == "in\n"
    assert "left out 'work/far'" in opened.stderr
    assert out.stat().st_mode & 0o077 == 0
    assert "protection: NOT PROTECTED" in opened.stdout
    assert json.loads((ran.results / "receipt.json").read_text())["protection"] == "NOT PROTECTED"
    assert len(owner.keys_given()) == 2
    for name in ("reads", "cohort", "genome", "PASSED"):
        assert name not in (bundle / manifest.FILE).read_text() + " ".join(os.listdir(bundle))


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("echo so far >&2; exit 7", "7", "so far"),
        ("echo so far >&2; kill -9 $$", "137", "so far"),
        ("#!/bin/missing\n", "127", "is its interpreter in the image?"),
        ("echo so far >&2; cat /dev/zero >full", "1", "No space left"),
    ],
)
def test_a_failed_job_still_gives_its_logs(owner, script, status, words):
    bundle = owner.pack(script)
    ran = owner.run(bundle)
    opened = owner.open(ran.results, bundle)
    assert (ran.outcome, opened.status) == ("failed", 3)
    assert (opened.output / "status").read_text().strip() == status
    assert words in (opened.output / "stderr").read_text()


@pytest.mark.parametrize(("trap", "status"), [("echo saved; exit 0", "0"), ("", "137")])
def test_a_stopped_job_gives_what_it_has_and_never_passes_for_complete(owner, trap, status):
    def stop(host, unshare):
        children = Path(f"/proc/{unshare.pid}/root{owner.folder}")
        wait_for(lambda: list(children.glob("guest-*/scratch/out/work/ready")), "the trap", 120)
        host.send(carrier.Message.STOP)

    bundle = owner.pack(f"trap '{trap}' TERM; : >ready; while :; do sleep 1; done")
    ran = owner.run(bundle, meanwhile=stop)
    opened = owner.open(ran.results, bundle)
    assert (ran.outcome, opened.status) == ("stopped", 3)
    assert (opened.output / "status").read_text().strip() == status
    assert (opened.output / "stdout").read_text() == ("saved\n" if trap else "")

    # As if the carrier had been killed while the results were on their way.
    (ran.results / "receipt.json").unlink()
    os.truncate(ran.results / "results.age", 100)
    opened = owner.open(ran.results, bundle)
    assert (opened.status, "did not arrive whole" in opened.stderr) == (3, True)
    found = {file.name: file.read_text() for file in opened.output.iterdir()}
    assert found.keys() == {"status", "stdout", "stderr"}
    assert (found["status"], found["stdout"]) == (f"{status}\n", "saved\n" if trap else "")


def test_a_stop_while_results_are_sent_puts_the_logs_ahead_of_the_rest(owner, monkeypatch):
    hosts, kinds, header = [], [], carrier._HEADER

    def unpack(data):
        kinds.append(header.unpack(data)[0])
        if kinds[-1] == carrier.Message.RESULTS:
            hosts[0].send(carrier.Message.STOP)
        return header.unpack(data)

    spy = SimpleNamespace(size=header.size, pack=header.pack, unpack=unpack)
    monkeypatch.setattr(carrier, "_HEADER", spy)
    (owner.folder / "big").write_bytes(content := os.urandom(8 << 20))
    bundle = owner.pack("cat big", "--input", owner.folder / "big")
    ran = owner.run(bundle, meanwhile=lambda host, _: hosts.append(host))
    assert kinds[kinds.index(carrier.Message.LOGS_RECEIPT) :].count(carrier.Message.RESULTS) > 3
    opened = owner.open(ran.results, bundle)
    assert (opened.status, (opened.output / "stdout").read_bytes() == content) == (0, True)

    # The logs can't pass for the results of a job that completed.
    shutil.copy(ran.results / "logs.age", ran.results / "results.age")
    (ran.results / "logs-receipt.json").rename(ran.results / "receipt.json")
    opened = owner.open(ran.results, bundle)
    assert (opened.status, "did not arrive whole" in opened.stderr) == (3, True)
    assert (opened.output / "stdout").read_bytes() == content[-1 << 20 :]


@pytest.mark.parametrize(
    ("script", "kills", "words"),
    [
        ("true", 10, "memory ran out"),
        ("cat /dev/zero >/tmp/a; true", 0, "scratch was full"),
        ("cat /dev/zero >/tmp/a; sleep 2; : >/tmp/a", 0, "scratch was full"),
    ],
)
def test_a_job_that_ran_short_never_passes_for_complete(owner, script, kills, words):
    owner.kernel["vmstat"] = f"pgfault 7\noom_kill {kills}\n"
    bundle = owner.pack(script)
    ran = owner.run(bundle)
    opened = owner.open(ran.results, bundle)
    assert (ran.outcome, opened.status, words in opened.stderr) == ("failed", 3, True)
    assert (opened.output / "status").read_text() == "0\n"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert f"memory: {memory >> 20} MiB\nscratch: 32 MiB\n" in opened.stdout


@pytest.mark.parametrize(
    ("record", "fatal"),
    [
        ("kworker/u4:1: attempt to access beyond end of device", True),
        ("Buffer I/O error on device dm-2, logical block 9", True),
        ("bio_check_eod: 12 callbacks suppressed", True),
        ("critical medium error, dev vdc, sector 8", True),
        ("show_signal_msg: 12 callbacks suppressed", False),
        ("oom_kill_process: 3 callbacks suppressed", False),
    ],
)
def test_a_disk_fault_in_the_kernels_log_gives_no_receipt(owner, record, fatal):
    owner.kernel["kmsg"] = f"4,310,9000000,-;{record}\n"
    ran = owner.run(owner.pack())
    assert ("the node's disk is faulty" in ran.refusal) == fatal
    assert (ran.results / "receipt.json").exists() != fatal


def test_one_data_set_serves_many_manifests_and_array_tasks(owner):
    data = ["--data", f"set={owner.data({'4': b'four', '5': b'five'})}"]
    array = owner.pack("cat set/$SLURM_ARRAY_TASK_ID", "--array", "4-5", *data)
    single = owner.pack("cat set/*", *data)
    assert (array / "part-2").resolve() == (single / "part-2").resolve()
    for task in (3, 6, None, "4"):
        assert "does not allow this array index" in owner.run(array, task=task).refusal
    assert "does not allow this array index" in owner.run(single, task=0).refusal
    for bundle, task, text in [(array, 4, "four"), (array, 5, "five"), (single, None, "fourfive")]:
        index = [] if task is None else ["--index", task]
        opened = owner.open(owner.run(bundle, task=task).results, bundle, *index)
        assert (opened.output / "stdout").read_text() == text
        assert (f"array index: {task}" in opened.stdout) == (task is not None)


def test_inputs_that_do_not_fit_are_named_as_the_cause(owner):
    (owner.folder / "big").write_bytes(bytes(40 << 20))
    assert "don't fit" in owner.run(owner.pack("true", "--input", owner.folder / "big")).refusal


def test_results_go_to_a_recipient_who_has_no_other_key(owner, site):
    other = owner.folder / "other"
    recipient = must_seal("init", "--home", other).stdout.split()[-1]
    bundle = owner.pack("echo yours", "--recipient", recipient)
    results = owner.run(bundle).results
    assert "no identity matched" in owner.open(results, bundle).stderr
    assert "not one that the owner approved" in owner.open(results, bundle, "--home", other).stderr

    expect = ["expect", "--home", other, bundle, "--system", site.system, "--digest"]
    assert "another manifest" in seal(*expect, "0" * 64).stderr
    must_seal(*expect, manifest.load(bundle).digest())
    opened = owner.open(results, bundle, "--home", other)
    assert (opened.output / "stdout").read_text() == "yours\n"
    by_hand = f"age -d -i {other}/identity.txt {results}/results.age | tar -xO stdout"
    assert subprocess.check_output(by_hand, shell=True) == b"yours\n"
