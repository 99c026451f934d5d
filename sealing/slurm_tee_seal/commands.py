"""One function for each command of stee-seal. Its docstring is the command's help."""

import sys
from argparse import Namespace
from contextlib import suppress

from slurm_tee_seal import age, home, manifest, parts, results
from slurm_tee_seal import pack as packing
from slurm_tee_seal.broker.protocol import Broker
from slurm_tee_seal.broker.server import Server
from slurm_tee_seal.errors import require
from slurm_tee_seal.files import read_small
from slurm_tee_seal.home import Home
from slurm_tee_seal.snp import appraisal, authority, certificates
from slurm_tee_seal.snp.report import FIELDS, Report
from slurm_tee_seal.verifier import NOT_PROTECTED, Verifier

JOB_UNFINISHED = 3
_SHORTAGES = {
    "memory": "memory ran out, so output may be cut short; raise --mem",
    "scratch": "scratch was full, so output may be cut short; raise --mem, or --tmp for a bundle "
    "with --disk-scratch",
}


def init(args: Namespace) -> int:
    """make your keys"""
    home.create(args.home, args.broker, args.minimum_tcb)
    print(f"recipient: {age.recipient_of(Home(args.home).identity)}")
    return 0


def image(args: Namespace) -> int:
    """make a software image, which is not secret, from a root folder or a container image"""
    parts.make_image(args.source, args.output)
    return 0


def data(args: Namespace) -> int:
    """encrypt a folder once, for many bundles"""
    if args.public:
        parts.make_public(args.folder, args.output)
    else:
        parts.make_encrypted(Home(args.home), args.folder, args.output)
    return 0


def pack(args: Namespace) -> int:
    """encrypt a job into a bundle, and approve its manifest"""
    job = packing.Job(
        script=args.script,
        image=args.image,
        system=args.system,
        expires=args.expires,
        arguments=args.arguments,
        environment=dict(args.env),
        inputs=args.input,
        data=args.data,
        recipient=args.recipient,
        runs=args.runs,
        array=args.array,
        disk_scratch=args.disk_scratch,
        nodes=args.nodes,
    )
    packed = packing.pack(Home(args.home), job, args.output)
    print(f"manifest: {packed.digest()}\nsystem: {packed.system}")
    print(f"expires: {packed.expires}\nruns: {packed.runs}")
    return 0


def broker(args: Namespace) -> int:
    """give keys to the guests that run your approved manifests"""
    own = Home(args.home)
    address = args.listen or own.broker()
    deciding = Broker(Verifier(own, args.test_root))
    with Server(deciding, *manifest.split_address(address)) as server, suppress(KeyboardInterrupt):
        if args.test_root:
            print(f"stee-seal: {NOT_PROTECTED}: the cluster can take any key", file=sys.stderr)
        print(f"listening on {address}; decisions go to {deciding.ledger.log}", flush=True)
        server.serve_forever()
    return 0


def _describe_node(claims: results.Claims, name: str) -> None:
    if claims.memory and claims.scratch:
        print(f"{name}memory: {claims.memory >> 20} MiB\n{name}scratch: {claims.scratch >> 20} MiB")
    if claims.shortage:
        print(f"stee-seal: {name}{_SHORTAGES[claims.shortage]}", file=sys.stderr)
    if claims.logs_only:
        print(
            f"stee-seal: {name}results did not arrive whole; "
            "there is only the status, and the last MiB of each log",
            file=sys.stderr,
        )


def open_(args: Namespace) -> int:
    """verify a job's receipt, then decrypt its results"""
    own = Home(args.home)
    expected = manifest.load(args.bundle)
    opened = results.open_results(
        Verifier(own, args.test_root),
        args.results,
        expected,
        args.identity or own.identity,
        args.output,
        args.index,
    )
    for note in opened.left_out:
        print(f"stee-seal: left out {note}", file=sys.stderr)
    print(
        f"manifest: {expected.digest()}\nprotection: {opened.protection}\noutcome: {opened.outcome}"
    )
    if opened.task is not None:
        print(f"array index: {opened.task}")
    for claims in opened.nodes:
        _describe_node(claims, f"node-{claims.node} " if expected.nodes > 1 else "")
    return 0 if opened.outcome == "completed" else JOB_UNFINISHED


def revoke(args: Namespace) -> int:
    """give no more keys for a bundle"""
    Home(args.home).revoke(manifest.load(args.bundle).digest())
    return 0


def expect(args: Namespace) -> int:
    """as a recipient, accept the results of a bundle that someone else packed"""
    own, packed = Home(args.home), manifest.load(args.bundle)
    require(packed.digest() == args.digest.lower(), f"{args.bundle} has another manifest")
    same = own.adopt_system(args.system) == packed.system
    require(same, f"the manifest names another system image than {args.system}")
    own.expect(packed)
    return 0


def verify_report(args: Namespace) -> int:
    """check an SEV-SNP report's signature, chain, TCB and policy, and print its fields"""
    report = Report(read_small(args.report))
    for name in FIELDS:
        print(f"{name}: {report.show(name)}")
    root = certificates.read(args.test_root)[-1] if args.test_root else None
    trust = appraisal.Trust(appraisal.parse_minimums(args.minimum_tcb, "--minimum-tcb"), root)
    leaf, chain = certificates.read(args.cert)[0], certificates.read(args.chain)
    product = appraisal.appraise(report, leaf, chain, trust, args.at)
    has_minimum = product in trust.minimum_tcb
    require(has_minimum or not trust.minimum_tcb, f"no --minimum-tcb is for {product}")
    root_name = (
        f"the test root, {NOT_PROTECTED}" if product == appraisal.TEST else f"AMD's {product} root"
    )
    print(f"valid under {root_name}{'' if has_minimum else '; no minimum TCB was asked for'}")
    return 0


def test_authority(args: Namespace) -> int:
    """make the stand-in for AMD's keys that an emulated cluster needs"""
    authority.create(args.folder)
    print(args.folder / "chain.pem")
    return 0
