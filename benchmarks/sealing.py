"""Packing and opening against age alone, and a sealed guest's start against an ordinary one's.

benchmarks/run sealing streams [--gib 10]
benchmarks/run sealing start
"""

import argparse
import base64
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from side_by_side import own_lab, timed

# ruff: noqa: E402
# This file's folder, where this file would hide tests/sealing.
del sys.path[0]

from jwcrypto import jwk, jws

from harness import wait_for
from sealing import rig
from sealing.cluster import sealed_cluster
from slurm_tee_seal import age, manifest, results

STEE_SEAL = [sys.executable, "-m", "slurm_tee_seal"]


def as_results(owner, bundle, folder):
    """Gives the bundle's archive a receipt, so that no guest has to write gigabytes."""
    packed = manifest.load(bundle)
    key = jwk.JWK.generate(kty="EC", crv="P-256")
    public = key.export_public(as_dict=True)
    report = owner.processor(packed.digest()).report(results.key_binding(public))
    claims = {
        "manifest": packed.digest(),
        "task": None,
        "node": 0,
        "peers": "",
        "outcome": "completed",
    }
    claims |= {"sha256": packed.parts[0].digest, "size": packed.parts[0].size}
    signed = jws.JWS(json.dumps(claims))
    signed.add_signature(key, protected={"alg": "ES256"})
    receipt = {"format": 1, "report": base64.urlsafe_b64encode(report).decode(), "key": public}
    receipt |= {"shape": {"vcpus": 1, "cpu_signature": 0xA00F11}}
    folder.mkdir()
    (folder / results.RECEIPT).write_text(
        json.dumps(receipt | {"signed": json.loads(signed.serialize())})
    )
    (bundle / "part-0").rename(folder / results.RESULTS)
    return owner.home / "keys" / packed.parts[0].digest


def small_site(folder):
    site = SimpleNamespace(**{n: folder / n for n in ("authority", "image", "system", "root")})
    rig.must_seal("test-authority", site.authority)
    rig.must_seal("image", rig.make_root(site.root, "bash"), "-o", site.image)
    site.system.mkdir()
    for name, mib in {"vmlinuz": 12, "initrd.img": 16, "cmdline": 0}.items():
        (site.system / name).write_bytes(bytes(mib << 20))
    return site


def one_round(owner, source, folder):
    folder.mkdir()
    bundle, encrypted, plain = folder / "bundle", folder / "age", folder / "plain"
    (folder / "script").write_text("#!/bin/bash\n")
    identity = owner.home / "identity.txt"
    yield "age, encrypting", timed("age", "-r", age.recipient_of(identity), "-o", encrypted, source)
    yield "age, decrypting", timed("age", "-d", "-i", identity, "-o", plain, encrypted)
    encrypted.unlink()
    plain.unlink()
    options = ["--home", owner.home, "--image", owner.site.image, "--system", owner.site.system]
    yield (
        "pack",
        timed(*STEE_SEAL, "pack", *options, folder / "script", "--input", source, "-o", bundle),
    )
    key = as_results(owner, bundle, folder / "results")
    options = ["--home", owner.home, "--test-root", owner.test_root, "--identity", key]
    yield (
        "open",
        timed(*STEE_SEAL, "open", *options, folder / "results", "--bundle", bundle, "-o", plain),
    )
    shutil.rmtree(folder)


def streams(args):
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch).resolve()
        owner = rig.Owner(folder, small_site(folder))
        block = os.urandom(1 << 20)
        with (folder / "input").open("wb") as source:
            for _ in range(int(args.gib * 1024)):
                source.write(block)
        figures = defaultdict(list)
        for _ in range(args.rounds):
            for name, figure in one_round(owner, folder / "input", folder / "round"):
                figures[name].append(figure)
    median = {name: [*map(statistics.median, zip(*f, strict=True))] for name, f in figures.items()}
    for name, (seconds, cpu, mib) in median.items():
        print(f"{name:16} {seconds:6.1f} s {cpu:6.1f} CPU s, at most {mib:.0f} MiB")
    for ours, theirs in [("pack", "age, encrypting"), ("open", "age, decrypting")]:
        print(f"{ours}: {median[theirs][0] / median[ours][0]:.2f}x the speed of age")


def until_line(lab, argv, words):
    """Seconds from srun's start to a line that says that the script runs, and to srun's end."""
    start = time.perf_counter()
    process = lab.popen(argv, cwd=lab.folder(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert any(words in line for line in process.stdout)
    running = time.perf_counter() - start
    process.communicate()
    assert process.returncode == 0
    ended = time.perf_counter() - start
    wait_for(lambda: not lab.queue(), "the job's end")
    return running, ended


def start(args):
    with own_lab() as lab, sealed_cluster(lab) as owner:
        bundle = owner.pack("true", "--runs", "1000")
        kinds = {
            "ordinary": (["--tee=sev", "bash", "-c", "echo script is running"]),
            "sealed": ([f"--tee-sealed={bundle}", "true"]),
        }
        figures = defaultdict(list)
        for _ in range(args.rounds + 1):
            for name, options in kinds.items():
                argv = ["srun", "--mem=256M", *options]
                figures[name].append(until_line(lab, argv, b"script is running"))
    # The first round fills libvirt's cache.
    median = {n: [*map(statistics.median, zip(*f[1:], strict=True))] for n, f in figures.items()}
    for name, (running, ended) in median.items():
        print(f"{name:9} {running:5.1f} s to the script {ended:5.1f} s to the end")
    print(f"sealed: {median['sealed'][0] / median['ordinary'][0]:.2f}x the start time, emulated")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["streams", "start"])
    parser.add_argument("--gib", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default="/var/tmp", help="needs room for three copies")
    args = parser.parse_args()
    print(f"load before: {os.getloadavg()[0]:.1f}")
    {"streams": streams, "start": start}[args.what](args)
    print(f"load after: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
