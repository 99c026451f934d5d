"""Sealed jobs in real guests, under real Slurm."""

import glob
import os
import random
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness import wait_for
from labkit.layout import CHECKOUT
from sealing import rig
from sealing.cluster import kernel_package, results_of, sealed_cluster, submit
from slurm_tee.image import sealed
from slurm_tee_seal import manifest
from slurm_tee_seal.snp import measurement

pytestmark = pytest.mark.timeout(1200)

ALIGN = """#!/bin/bash
set -e # {script}
bwa index ref.fa
bwa mem -t 2 ref.fa reads.fq | grep -v ^@PG >aligned.sam
echo "$SAMPLE" >&2
printf '%s%s\\n' {output_halves}
"""
LOOK_AROUND = """
echo "cpus: $SLURM_CPUS_ON_NODE"
echo "consoles:" $(cat /proc/consoles)
echo "network:" $(ls /sys/class/net)
echo "firmware:" $(ls /sys/firmware | grep acpi)
echo "devices:" $(ls /dev)
echo "modules:" $(cat /proc/sys/kernel/modules_disabled)
echo "shares:" $(grep -E 'fuse|9p|virtiofs|nfs' /proc/mounts)
echo "rights:" $UID $(grep -E 'CapEff|NoNewPrivs' /proc/self/status)
"""


@pytest.fixture(scope="module")
def owner(lab):
    with sealed_cluster(lab) as owner:
        yield owner


@pytest.fixture
def tmp_disk(lab):
    with lab.changed("slurm.conf", replace={"RealMemory=8192": "RealMemory=8192 TmpDisk=1000"}):
        yield


def wait_until_running(job):
    wait_for(lambda: "script is running" in job.stderr or job.ended(), "the script", 240)
    assert "script is running" in job.stderr


def write_sample(folder, name):
    folder.mkdir(exist_ok=True)
    chance = random.Random(1)
    genome = "".join(chance.choices("ACGT", k=20_000))
    (folder / "ref.fa").write_text(f">chr\n{genome}\n")
    starts = chance.sample(range(19_900), 100)
    reads = [f"@{name}{n}\n{genome[n : n + 100]}\n+\n{'I' * 100}\n" for n in starts]
    (folder / "reads.fq").write_text("".join(reads))
    return folder


def capturing(lab):
    """Has QEMU write down all that a guest sends on its channels."""
    captures = lab.folder()
    templates = shutil.copytree(lab.paths.data_dir / "templates", captures / "templates")
    for file in (templates / "guest.xml", templates / "sealed.xml"):
        log = rf'\g<0><log file="{captures}/\1.capture" append="on"/>'
        file.write_text(re.sub(r'<target type="virtio" name="(.+?)"/>', log, file.read_text()))
    return lab.changed("tee.conf", replace={"[guest]": f"[guest]\ntemplates = {templates}"})


def search(lab, markers):
    """Where each marker is, among the lab's work folders, spools, logs, state, /run and /tmp."""
    found = {}
    for name, marker in markers.items():
        argv = ["grep", "-rlsF", "--devices=skip", marker, lab.paths.live]
        if places := subprocess.run(argv, capture_output=True, text=True).stdout.split():
            found[name] = " ".join(places)
    return found


def test_an_alignment_matches_a_native_one_and_the_host_learns_none_of_it(lab, owner):
    markers = {name: os.urandom(12).hex() for name in ("script", "environment", "input", "output")}
    halves = f"{markers['output'][:12]} {markers['output'][12:]}"
    script = ALIGN.format(script=markers["script"], output_halves=halves)
    sample = write_sample(owner.new("sample"), markers["input"])
    reference = owner.data({"ref.fa": (sample / "ref.fa").read_bytes()}, "--public")
    options = ["--input", sample / "reads.fq", "--data", f"genome={reference}"]
    options += ["--env", f"SAMPLE={markers['environment']}"]
    linked = script.replace("bwa index", "cat genome/ref.fa >ref.fa; bwa index")
    bundle = owner.pack(linked + LOOK_AROUND, *options)
    secrets = markers | {"key": (next((owner.home / "keys").iterdir())).read_text()}

    with capturing(lab):
        job = submit(lab, bundle, "--sensitivity=restricted", "--cpus-per-task=2")
        wait_until_running(job)
        assert search(lab, secrets) == {}
        opened = owner.open(results_of(job.wait()), bundle)
        assert job.state == "COMPLETED", (opened.output / "stderr").read_text()
        assert search(lab, secrets) == {}
        assert "tee.sealed.capture" in search(lab, {"": "age-encryption.org/v1"})[""]
        assert "NOT PROTECTED" in job.stderr
        assert not (job.folder / "stub-ran").exists()
        lab.assert_no_leaks(job)
        report = lab.run(["stee", "report", "--wait=100", job.id], check=True).stdout
        assert re.search("Outcome: +completed", report)
        assert re.search("Sealed: +in form only", report)

        folder = write_sample(lab.folder(), markers["input"])
        env = {"SAMPLE": markers["environment"]}
        ordinary = lab.sbatch(script, "--tee=sev", cwd=folder, env=env)
    assert ordinary.state == "COMPLETED", ordinary.stderr
    found = search(lab, markers)
    assert all("/spool/" in found[name] for name in ("script", "environment"))
    assert all(".capture" in found[name] for name in ("environment", "input", "output"))

    assert "protection: NOT PROTECTED\noutcome: completed" in opened.stdout
    subprocess.run(["bash", "-c", script], cwd=sample, check=True, capture_output=True)
    aligned = (opened.output / "work/aligned.sam").read_text()
    assert aligned == (sample / "aligned.sam").read_text()
    assert aligned.count("\t100M\t") == 100
    assert markers["environment"] in (opened.output / "stderr").read_text()
    assert (opened.output / "stdout").read_text().splitlines() == [
        markers["output"],
        "cpus: 2",
        "consoles:",
        "network: lo",
        "firmware:",
        "devices: fd full null random shm stderr stdin stdout urandom zero",
        "modules: 1",
        "shares:",
        "rights: 1000 CapEff: 0000000000000000 NoNewPrivs: 1",
    ]


def test_a_mistake_fails_the_job_with_its_cause_before_any_run_is_used(lab, owner):
    before = owner.decisions()
    closed = owner.pack()
    (closed / "part-0").chmod(0o600)
    jobs = {
        "is no bundle": submit(lab, "nowhere"),
        "Permission denied": submit(lab, closed),
        "submit it with --array, within 1-3": submit(lab, owner.pack("true", "--array", "1-3")),
        "packed for --nodes=2": submit(lab, owner.pack("true", "--nodes", "2")),
        "submit it with --tmp": submit(lab, owner.pack("true", "--disk-scratch")),
        "is for a whole job": lab.submit(f"srun --tee-sealed={closed} touch stub-ran"),
    }
    for words, job in jobs.items():
        assert job.wait().state == "FAILED"
        assert words in job.stderr
        assert not [*job.folder.glob("*.sealed"), *job.folder.glob("stub-ran")]
    assert owner.decisions() == before
    refused = lab.run(["sbatch", "--sensitivity=restricted", "--wrap=true"])
    assert "--tee-sealed" in refused.stderr


def test_an_unsealed_guest_gets_no_key(lab, owner, site, tmp_path):
    """The test authority measures the ordinary guest, and the sealed program speaks for it."""
    domain = lab.output([lab.paths.libexec_dir / "supervisor", "domain"])
    ordinary = shutil.copytree(lab.paths.lib_dir / "guest", tmp_path / "ordinary")
    (ordinary / "cmdline").write_text(re.search("<cmdline>(.*)</cmdline>", domain)[1])
    local = rig.Owner(tmp_path, site)
    bundle = local.pack("true", "--system", owner.site.system)
    digest = manifest.load(bundle).digest()
    with rig.broker(local.home, local.test_root) as local.address:
        ran = local.run(bundle, reporter=local.processor(digest, ordinary).report)
        assert "measurement is not" in ran.refusal
        assert local.keys_given() == []
        assert local.run(bundle, reporter=local.processor(digest, owner.site.system).report).outcome


@pytest.mark.slow
def test_an_array_task_at_its_time_limit_gives_its_results_from_scratch(lab, owner, tmp_disk):
    marker = os.urandom(12).hex()
    script = f"""
        trap 'echo "task $SLURM_ARRAY_TASK_ID saved"; exit' TERM
        echo {marker} | dd of=kept conv=fsync; dd if=/dev/zero of=/tmp/a bs=1M count=4 conv=fsync
        sleep 1000 & wait
    """
    bundle = owner.pack(script, "--disk-scratch", "--array", "7-8")
    array = submit(lab, bundle, "--tmp=16M", "--array=8", "--time=30")
    wait_until_running(array)
    scratch = scratch_disk(lab)
    await_writes(scratch)
    assert marker.encode() not in scratch.read_bytes()
    lab.output(["scontrol", "update", f"JobId={array.id}", "EndTime=now+1"])
    assert array.wait().state == "TIMEOUT"
    opened = owner.open(array.folder / f"slurm-{array.id}_8.sealed", bundle)
    assert "outcome: stopped\narray index: 8" in opened.stdout
    assert (opened.output / "stdout").read_text() == "task 8 saved\n"
    assert (opened.output / "work/kept").read_text() == f"{marker}\n"
    (array.folder / f"slurm-{array.id}_8.sealed/receipt.json").unlink()
    opened = owner.open(array.folder / f"slurm-{array.id}_8.sealed", bundle)
    assert (opened.status, (opened.output / "stdout").read_text()) == (3, "task 8 saved\n")
    lab.assert_no_leaks(array)


@pytest.mark.slow
def test_a_pipeline_that_lost_a_program_to_the_oom_killer_has_not_completed(lab, owner):
    bundle = owner.pack("dd if=/dev/zero bs=1G count=1 | cat >/dev/null")
    job = submit(lab, bundle).wait()
    opened = owner.open(results_of(job), bundle)
    assert (job.state, opened.status) == ("FAILED", 3), job.stderr
    assert "memory ran out" in opened.stderr
    assert (opened.output / "status").read_text() == "0\n"
    assert 256 <= int(re.search(r"memory: (\d+) MiB", opened.stdout)[1]) < 512


TWO_NODES = """#!/bin/bash
echo $(ls /sys/class/net)
(: >/dev/udp/198.18.0.2/9) 2>/dev/null || echo no way out
if [ $SLURM_NODEID = 0 ]; then
    perl -e 'socket S, 2, 1, 0; bind S, pack "Snx12", 2, 7000; listen S, 1; accept C, S; print <C>'
else
    trap 'echo saved; exit' TERM
    until echo $SECRET >/dev/tcp/${SLURM_TEE_NODES%% *}/7000; do sleep 1; done 2>/dev/null
    sleep $1 & wait
fi
"""


@pytest.mark.slow
def test_two_nodes_talk_only_through_the_tunnel_and_both_give_results(lab, owner):
    secret = os.urandom(12).hex()
    options = ["--nodes", "2", "--env", f"SECRET={secret}"]
    bundle = owner.pack(TWO_NODES, "3", *options, "--array", "5-5")
    job = submit(lab, bundle, "--nodes=2", "--array=5").wait()
    assert job.state == "COMPLETED", job.stderr
    opened = owner.open(job.folder / f"slurm-{job.id}_5.sealed", bundle)
    assert "outcome: completed\narray index: 5" in opened.stdout, opened.stderr

    bundle = owner.pack(TWO_NODES, "1000", *options)
    job = submit(lab, bundle, "--nodes=2")
    first = results_of(job) / "node-0/ended"
    wait_for(lambda: first.exists() or job.ended(), "the first node's script to end", 280)
    assert job.state == "RUNNING", job.stderr
    job.cancel().wait()
    opened = owner.open(results_of(job), bundle)
    assert "outcome: stopped" in opened.stdout, opened.stderr
    for rank, last in enumerate([secret, "saved"]):
        lines = (opened.output / f"node-{rank}/stdout").read_text().splitlines()
        assert lines == ["lo wg0", "no way out", last]
    attested = [d for d in owner.decisions() if "wireguard_key" in d]
    assert sorted((d["node"], d["run"]) for d in attested[-2:]) == [(0, 1), (1, 1)]
    assert search(lab, {"secret": secret}) == {}
    lab.assert_no_leaks(job)


def scratch_disk(lab):
    """The running guest's, through the descriptors of the lab's processes."""
    # Processes end and descriptors close meanwhile, which glob.glob, unlike Path.glob, passes over.
    for link in glob.glob(f"{lab.sandbox.path('/proc')}/[0-9]*/fd/*"):
        with suppress(OSError):
            if "private/scratch" in os.readlink(link):
                return Path(link)
    raise AssertionError("no process has a scratch disk open")


def await_writes(disk):
    """The offsets of the blocks in use, once they are as many as the scripts' 4 MiB take."""

    def written():
        data = disk.read_bytes()
        return [at for at in range(0, len(data), 4096) if data[at : at + 4096] != bytes(4096)]

    wait_for(lambda: len(written()) > 1024, "the job's writes", 120)
    return written()


@pytest.mark.slow
def test_a_changed_block_of_scratch_gives_no_result(lab, owner, tmp_disk):
    script = """
        dd if=/dev/zero of=data bs=1M count=4 conv=fsync
        while dd if=data of=/dev/null bs=1M iflag=direct 2>/dev/null; do sleep 1; done
    """
    job = submit(lab, owner.pack(script, "--disk-scratch"), "--tmp=16M")
    wait_until_running(job)
    scratch = scratch_disk(lab)
    # The file system takes under half of them, so some of these are the job's.
    for offset in await_writes(scratch)[64::64]:
        rig.flip(scratch, offset)
    assert job.wait().state == "FAILED"
    assert "a block of scratch was changed" in job.stderr
    assert not results_of(job).exists()


@pytest.mark.slow
def test_a_changed_block_of_public_data_gives_no_result_though_the_script_would_go_on(lab, owner):
    data = owner.data({"genome": os.urandom(1 << 20)}, "--public")
    bundle = owner.pack("cat d/genome >/dev/null; true", "--data", f"d={data}")
    rig.flip(data / "content", 500_000)
    job = submit(lab, bundle).wait()
    assert job.state == "FAILED"
    assert "script is running" in job.stderr
    assert "halted on a changed" in job.stderr
    assert not results_of(job).exists()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["initrd.img", "cmdline"])
def test_a_guest_that_boots_other_files_gets_no_key(lab, owner, file):
    bundle = owner.pack()
    other = shutil.copytree(owner.site.system, lab.folder() / "system")
    with (other / file).open("ab") as changed:
        changed.write(bytes(4) if file == "initrd.img" else b" nokaslr")
    given = owner.keys_given()
    with lab.changed("tee.conf", replace={"[guest]": f"[guest]\nsealed_image = {other}"}):
        job = submit(lab, bundle).wait()
    assert job.state == "FAILED"
    assert "the broker refused: the guest's measurement is not" in job.stderr
    assert owner.keys_given() == given


@pytest.mark.slow
def test_an_owner_rebuilds_the_same_system_image_from_the_sources(owner, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    digest = sealed.build_system(kernel_package(), None, CHECKOUT, tmp_path / "rebuilt")
    assert digest == measurement.system_digest(owner.site.system)
    by_hand = subprocess.check_output("sha256sum * | sha256sum", shell=True, cwd=owner.site.system)
    assert by_hand.split()[0].decode() == digest
