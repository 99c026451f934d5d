"""An owner, their broker and the guest's real program, with no guest."""

import base64
import contextlib
import io
import itertools
import json
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from harness import write_script
from slurm_tee_seal import carrier, cli, manifest, parts
from slurm_tee_seal.broker.protocol import Broker
from slurm_tee_seal.broker.server import Server
from slurm_tee_seal.errors import SealError
from slurm_tee_seal.home import Home
from slurm_tee_seal.snp import authority
from slurm_tee_seal.verifier import Verifier

DOMAIN = """<domain><vcpu>1</vcpu><cpu><model>EPYC-Milan</model></cpu>
<os><kernel>{0}/vmlinuz</kernel><initrd>{0}/initrd.img</initrd><cmdline>{1}</cmdline></os>
<metadata><launch xmlns="urn:slurm-tee:emulated" policy="0x30000" hostData="{2}"/></metadata>
</domain>"""


def seal(*arguments):
    """Runs stee-seal in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = cli.main([*map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
    return SimpleNamespace(status=status, stdout=out.getvalue(), stderr=err.getvalue())


def must_seal(*arguments):
    done = seal(*arguments)
    assert done.status == 0, done.stderr
    return done


def make_root(folder, *programs):
    """A root folder with these programs of this machine, and their libraries."""
    found = [shutil.which(program, path="/usr/bin") for program in programs]
    printed = subprocess.run(["ldd", *found], capture_output=True, text=True).stdout
    found.append("/lib/x86_64-linux-gnu/libgcc_s.so.1")  # glibc opens it for pthread_exit
    for file in {*found, *re.findall(r"(/\S+) \(0x", printed)}:
        (folder / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / file[1:])
    (folder / "bin").symlink_to("usr/bin")
    return folder


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


@contextlib.contextmanager
def broker(home, test_root):
    """Yields its address."""
    with Server(Broker(Verifier(Home(home), test_root)), "127.0.0.1", 0) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class Owner:
    """`site` has the test authority, a system image, a software image and the guest's program."""

    def __init__(self, folder, site, broker="broker.test:6830", shared=None):
        self.shared = shared or folder
        self.folder, self.site, self.home = folder, site, folder / "home"
        self.test_root = site.authority / "chain.pem"
        self.address = None
        self.kernel = {"vmstat": "pgfault 7\noom_kill 0\n"}
        self.verified = {parts.load(site.image)[0].digest: site.root}
        self._count = itertools.count()
        must_seal("init", "--home", self.home, "--broker", broker)

    def new(self, name):
        return (
            self.shared if name in ("bundle", "data") else self.folder
        ) / f"{name}-{next(self._count)}"

    def try_pack(self, script, *options):
        file, bundle = self.new("script"), self.new("bundle")
        write_script(file, script)
        fixed = ["--home", self.home, "--image", self.site.image, "--system", self.site.system]
        return seal("pack", *fixed, "-o", bundle, file, *options), bundle

    def pack(self, script="true", *options):
        done, bundle = self.try_pack(script, *options)
        assert done.status == 0, done.stderr
        return bundle

    def data(self, files, *options):
        source, made = self.new("source"), self.new("data")
        source.mkdir()
        for name, content in files.items():
            (source / name).write_bytes(content)
        must_seal("data", "--home", self.home, source, "-o", made, *options)
        self.verified[parts.load(made)[0].digest] = source
        return made

    def decisions(self):
        log = self.home / "decisions.jsonl"
        return [*map(json.loads, log.read_text().splitlines())] if log.exists() else []

    def keys_given(self):
        return [d["path"] for d in self.decisions() if d["granted"] and "resource" in d["path"]]

    def processor(self, digest, system=None, **fields):
        """The test authority, for a guest that was launched with this HOST_DATA."""
        system = system or self.site.system
        host_data = base64.b64encode(bytes.fromhex(digest)).decode()
        xml = DOMAIN.format(system, (system / "cmdline").read_text(), host_data)
        return authority.Authority(self.site.authority, authority.launch_of(xml) | fields)

    def run(self, bundle, *, text=None, task=None, reporter=None, meanwhile=None, **start):
        """Plays the host. `text` is the manifest that it hands to the guest."""
        guest, results = self.new("guest"), self.new("results")
        guest.mkdir()
        results.mkdir()
        for part in bundle.glob("part-*"):
            (guest / part.name.replace("part", "disk")).symlink_to(part)
        for name, content in self.kernel.items():
            (guest / name).write_text(content)
        for digest, folder in self.verified.items():
            (guest / digest).symlink_to(folder)
        own = (bundle / manifest.FILE).read_text()
        reporter = reporter or self.processor(manifest.digest_of(own)).report
        near, far = socket.socketpair()
        near.settimeout(120)
        argv = ["unshare", "--mount-proc", "--pid", "--net", "--kill-child", self.site.program]
        with far:
            process = subprocess.Popen(argv, stdin=far, cwd=guest)
        host = carrier.Carrier(
            near, {"manifest": text or own, "task": task} | start, self.address, reporter
        )
        ran = SimpleNamespace(results=results, outcome=None, refusal="", guest=guest)
        with process, near, ThreadPoolExecutor() as pool:
            helper = pool.submit(meanwhile or (lambda *_: None), host, process)
            try:
                ran.outcome = host.serve(results).decode()
            except SealError as error:
                ran.refusal = str(error)
            helper.result()
        assert process.returncode == 0, "the guest's program crashed"
        return ran

    def open(self, results, bundle, *options, test_root=True):
        output = self.new("opened")
        root = ["--test-root", self.test_root] if test_root else []
        done = seal(
            "open", "--home", self.home, results, "--bundle", bundle, "-o", output, *root, *options
        )
        done.output = output
        assert not list(self.folder.glob(".partial*"))
        assert output.exists() == (done.status in (0, 3))
        return done
