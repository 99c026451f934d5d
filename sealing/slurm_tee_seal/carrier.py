"""Carries bytes between a sealed guest, the broker and the results folder.

The guest does not trust it. guest/sealed/port.h defines the messages.
"""

import enum
import json
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from slurm_tee_seal import manifest
from slurm_tee_seal.errors import SealError, require

RECEIPT = "receipt.json"
RESULTS = "results.age"
LOGS_RECEIPT = "logs-receipt.json"
LOGS = "logs.age"
MAX_MESSAGE = 1024 * 1024
BROKER_SECONDS = 60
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
    LOGS = 9
    LOGS_RECEIPT = 10


def printable(data: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else " " for byte in data[:2000])


def _keep_receipt(file: Path, message: bytes) -> bytes:
    """Whole or not at all, since Slurm may kill the carrier at any moment. Returns the outcome."""
    outcome, _, receipt = message.partition(b"\n")
    draft = file.with_name(f".{file.name}")
    draft.write_bytes(receipt)
    draft.rename(file)
    return outcome


class Carrier:
    def __init__(
        self, port: socket.socket, start: dict[str, object], broker: str, reporter: Reporter | None
    ) -> None:
        self._port, self._start, self._address, self._reporter = port, start, broker, reporter
        self._sending = threading.Lock()
        self._broker: socket.socket | None = None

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
        with self._port.makefile("rb") as port, (results / RESULTS).open("xb") as encrypted:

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
                    print("tee: the broker gave its keys; the script is running", file=sys.stderr)
                elif kind == Message.RESULTS:
                    encrypted.write(data)
                elif kind == Message.RECEIPT:
                    encrypted.close()
                    return _keep_receipt(results / RECEIPT, data)
                elif kind == Message.LOGS:
                    with (results / LOGS).open("ab") as logs:
                        logs.write(data)
                elif kind == Message.LOGS_RECEIPT:
                    _keep_receipt(results / LOGS_RECEIPT, data)
                else:
                    require(kind == Message.FAILED, "the guest sent an unexpected message")
                    raise SealError(f"the sealed guest gave up: {printable(data)}")
