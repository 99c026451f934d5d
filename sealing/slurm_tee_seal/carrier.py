"""What Slurm runs on the node in place of a sealed job's script, as the job's user.

It hands the bundle to the supervisor, then carries bytes between the guest, the broker and the
results folder. The guest does not trust it. guest/sealed/port.h defines the messages.
"""

import enum
import fcntl
import json
import os
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from slurm_tee_seal import manifest
from slurm_tee_seal.errors import SealError, require
from slurm_tee_seal.manifest import Manifest

MAX_MESSAGE = 1024 * 1024
BROKER_SECONDS = 60
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_HEADER = struct.Struct("<II")
Reporter = Callable[[bytes], bytes]


class Message(enum.IntEnum):
    START = 0
    REPORT = 1
    SEND = 2
    RECEIVE = 3
    STOP = 4
    RESULTS = 5
    RECEIPT = 6
    FAILED = 7
    RUNNING = 8


def _printable(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else " " for byte in data[:2000])


class Carrier:
    def __init__(
        self, port: socket.socket, start: dict[str, object], broker: str, reporter: Reporter | None
    ) -> None:
        self._port, self._start, self._address, self._reporter = port, start, broker, reporter
        self._sending = threading.Lock()
        self._broker: socket.socket | None = None
        self.running = threading.Event()

    def send(self, kind: Message, data: bytes = b"") -> None:
        # A guest that has gone is for the reader to notice.
        with self._sending, suppress(ConnectionError):
            self._port.sendall(_HEADER.pack(kind, len(data)) + data)

    def _exchange(self, outgoing: bytes | None) -> None:
        try:
            if not self._broker:
                address = manifest.split_address(self._address)
                self._broker = socket.create_connection(address, BROKER_SECONDS)
                self._broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if outgoing is None:
                self.send(Message.RECEIVE, self._broker.recv(64 * 1024))
            else:
                self._broker.sendall(outgoing)
        except OSError as error:
            raise SealError(
                f"can't reach the broker at {self._address}: {error}; is it running?"
            ) from None

    def serve(self, results: Path) -> bytes:
        """Until the guest has sent its receipt. Returns the outcome."""
        with self._port.makefile("rb") as port, (results / "results.age").open("xb") as encrypted:

            def read(size: int) -> bytes:
                with suppress(ConnectionError):
                    if len(data := port.read(size)) == size:
                        return data
                raise SealError(
                    "the guest stopped without results: it was killed, or it halted on a changed "
                    "or unreadable block of its image or public data"
                )

            while True:
                kind, size = _HEADER.unpack(read(_HEADER.size))
                require(size <= MAX_MESSAGE, "the guest sent a malformed message")
                data = read(size)
                if kind == Message.START:
                    self.send(Message.START, json.dumps(self._start).encode())
                elif kind == Message.REPORT and self._reporter:
                    self.send(Message.REPORT, self._reporter(data))
                elif kind in (Message.SEND, Message.RECEIVE):
                    self._exchange(data if kind == Message.SEND else None)
                elif kind == Message.RUNNING and self._broker:
                    self._broker.close()
                    self.running.set()
                    print("tee: the broker gave its keys; the script is running", file=sys.stderr)
                elif kind == Message.RESULTS:
                    encrypted.write(data)
                elif kind == Message.RECEIPT:
                    outcome, _, receipt = data.partition(b"\n")
                    encrypted.close()
                    (results / "receipt.json").write_bytes(receipt)
                    return outcome
                else:
                    require(kind == Message.FAILED, "the guest sent an unexpected message")
                    raise SealError(f"the sealed guest gave up: {_printable(data)}")


def _task_index(packed: Manifest) -> int | None:
    given = os.environ.get("SLURM_ARRAY_TASK_ID")
    if not packed.array:
        require(given is None, "the bundle was packed without --array, so it can't run as one")
        return None
    first, last = packed.array
    valid = given and given.isdecimal() and first <= int(given) <= last
    require(valid, f"the bundle is an array; submit it with --array, within {first}-{last}")
    return int(given or 0)


def _open_disks(bundle: Path, packed: Manifest, stack: ExitStack) -> list[int]:
    disks = []
    for index, part in enumerate(packed.parts):
        path = manifest.part_file(bundle, index)
        require(path.is_file(), f"{path} is missing; copy what it links to as well (rsync -L)")
        require(path.stat().st_size >= part.size, f"{path} is too short; copy it again")
        disks.append(stack.enter_context(path.open("rb")).fileno())
    return disks


def _supervisor_failure(job_folder: Path) -> SealError:
    """The supervisor holds the lock until it has written down why it ends."""
    with suppress(OSError), (job_folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    with suppress(OSError):
        return SealError((job_folder / "failure").read_text(errors="replace"))
    return SealError("the job's supervisor was killed, and its guest with it")


def _connect(job_folder: Path) -> socket.socket:
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(str(job_folder / "tasks"))
    return supervisor


def _launch(job_folder: Path, packed: Manifest, disks: list[int]) -> str:
    """Returns the domain's XML. prolog-epilog/sealed/launch.c is the other end."""
    with suppress(OSError), _connect(job_folder) as supervisor, supervisor.makefile() as answer:
        request = bytes.fromhex(packed.digest()) + bytes([packed.disk_scratch is True])
        socket.send_fds(supervisor, [request], disks)
        if domain_xml := answer.read():
            return domain_xml
    raise _supervisor_failure(job_folder)


def _await_port(job_folder: Path) -> socket.socket:
    with suppress(OSError), _connect(job_folder) as supervisor:
        if ports := socket.recv_fds(supervisor, 1, 1)[1]:
            return socket.socket(fileno=ports[0])
    raise _supervisor_failure(job_folder)


def _emulated_processor(folder: Path, domain_xml: str) -> Reporter:
    from slurm_tee_seal.snp import authority

    return authority.Authority(folder, authority.launch_of(domain_xml)).report


def _results_folder() -> Path:
    """Beside Slurm's output, and named like it."""
    env = os.environ
    array = "SLURM_ARRAY_TASK_ID" in env
    job = (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if array
        else env["SLURM_JOB_ID"]
    )
    restart = f".{env['SLURM_RESTART_COUNT']}" if env.get("SLURM_RESTART_COUNT", "0") != "0" else ""
    folder = Path(f"slurm-{job}{restart}.sealed").absolute()
    folder.mkdir()
    return folder


def _pass_on_stop(carrier: Carrier) -> None:
    while signal.sigwait(STOP_SIGNALS):
        carrier.send(Message.STOP)


def _carry(job_folder: Path, bundle: Path, test_authority: Path) -> int:
    require(os.environ.get("SLURM_PROCID", "0") == "0", "a sealed job has one task; use -c, not -n")
    packed = manifest.load(bundle)
    start: dict[str, object] = {"manifest": packed.text(), "task": _task_index(packed)}
    with ExitStack() as stack:
        disks = _open_disks(bundle, packed, stack)
        results = _results_folder()
        try:
            domain_xml = _launch(job_folder, packed, disks)
            emulated = os.environ.get("SLURM_TEE_PROTECTION") == "emulated"
            reporter = _emulated_processor(test_authority, domain_xml) if emulated else None
            carrier = Carrier(_await_port(job_folder), start, packed.broker, reporter)
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            threading.Thread(target=_pass_on_stop, args=[carrier], daemon=True).start()
            outcome = carrier.serve(results)
        except (SealError, OSError):
            (results / "results.age").unlink(missing_ok=True)
            with suppress(OSError):
                results.rmdir()
            raise
    print(f"tee: the sealed job {_printable(outcome)}; see {results}", file=sys.stderr)
    return 0 if outcome == b"completed" else 1


def main(test_authority: Path) -> int:
    """The arguments are the job's folder, the step, the bundle, and a command that never runs."""
    try:
        return _carry(Path(sys.argv[1]), Path(sys.argv[3]), test_authority)
    except (SealError, OSError) as error:
        print(f"tee: {error}", file=sys.stderr)
        return 1
