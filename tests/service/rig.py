"""A real munged, MariaDB and service on loopback, without Slurm. The benchmarks use it too."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pymysql

from labkit.layout import CHECKOUT
from labkit.sandbox import wait_for
from slurm_tee.service import munge

_LAUNCHER = """
import sys
sys.path.insert(0, {source!r})
from slurm_tee import cli, paths
paths.CONF_DIR, paths.STATE_DIR = {conf!r}, {state!r}
sys.exit(cli.main())
"""


def launcher(conf, state):
    """The words that start this checkout's stee with those folders."""
    code = _LAUNCHER.format(source=f"{CHECKOUT}/predictor", conf=str(conf), state=str(state))
    return [sys.executable, "-c", code]


def add_to_spool(spool, observations):
    for observation in observations:
        (spool / "new").write_text(json.dumps(observation))
        (spool / "new").rename(spool / f"{observation['id']}.json")


@contextlib.contextmanager
def running(argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def munged():
    """Yields its socket, which every user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "key").touch(0o600)
        Path(folder, "key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        argv = ["munged", "--foreground", f"--socket={folder}/socket", *files]
        with running(argv, stderr=subprocess.DEVNULL):
            wait_for(Path(folder, "pid").exists, "munged")
            yield f"{folder}/socket"


@contextlib.contextmanager
def mariadb():
    """Yields a function that makes an empty database, with Latin-1 as its default."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=16M"]
        subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
        options += ["--user=root", "--skip-networking", f"--socket={folder}/socket"]

        def connect():
            with contextlib.suppress(pymysql.OperationalError):
                return pymysql.connect(user="root", unix_socket=f"{folder}/socket")

        def create():
            name = f"stee{os.urandom(4).hex()}"
            with wait_for(connect, "MariaDB") as connection:
                connection.query(f"CREATE DATABASE {name} CHARACTER SET latin1")
            return f"mariadb://root@/{name}?unix_socket={folder}/socket"

        with running(["mariadbd", *options], stderr=subprocess.DEVNULL):
            yield create


class Answer(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Rig(contextlib.ExitStack):
    """One machine that is both a node and the service's host."""

    def __init__(self, folder, munge_socket):
        super().__init__()
        self.folder = folder
        self.munge_socket = munge_socket
        self.spool = folder / "state/spool"
        self.database = str(folder / "state/service/observations.db")
        self.spool.mkdir(parents=True)
        (folder / "etc").mkdir()
        # Bound but not listening, this keeps the port ours while the service is down.
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.port = holder.getsockname()[1]
        self.argv = launcher(folder / "etc", folder / "state")
        self.env = os.environ | {"SLURM_CONF": f"{folder}/etc/slurm.conf"}
        self.configure()

    def configure(self, **service):
        keys = {"url": f"http://127.0.0.1:{self.port}", "munge_socket": self.munge_socket} | service
        lines = "".join(f"{key} = {value}\n" for key, value in keys.items())
        (self.folder / "etc/tee.conf").write_text(f"[service]\n{lines}")
        self.stee("config", "apply").check_returncode()

    def stee(self, *args):
        return subprocess.run([*self.argv, *args], capture_output=True, text=True, env=self.env)

    def start(self, *args):
        with (self.folder / f"{args[0]}.log").open("w") as log:
            return self.enter_context(running([*self.argv, *args], stderr=log, env=self.env))

    def serve(self, *args):
        process = self.start("serve", "--database", self.database, *args)
        log = self.folder / "serve.log"
        wait_for(lambda: "listening on" in log.read_text() or process.poll(), "the service")
        assert process.poll() is None, log.read_text()
        return process

    def add_to_spool(self, observations):
        add_to_spool(self.spool, observations)

    def credential(self, uid, payload):
        argv = ["munge", "--socket", self.munge_socket]
        made = subprocess.run(argv, input=payload, user=uid, capture_output=True, check=True)
        return made.stdout.decode().strip()

    def signed(self, uid, method, target, body=b""):
        digest = munge.request_digest(method, target.encode(), body)
        return {"Authorization": f"MUNGE {self.credential(uid, digest)}"}

    def request(self, method, target, body=b"", uid=None, headers=None):
        headers = self.signed(uid, method, target, body) if uid is not None else headers or {}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, target, body, {"Content-Type": "application/json"} | headers)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode())

    def submit(self, *observations, uid=0):
        return self.request("POST", "/v1/observations", json.dumps(observations).encode(), uid)
