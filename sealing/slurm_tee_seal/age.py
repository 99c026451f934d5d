"""Streams through the age program, while a thread takes the ciphertext's digest."""

import fcntl
import hashlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple, cast

from slurm_tee_seal import programs
from slurm_tee_seal.errors import SealError, require

CHUNK = 256 * 1024
FOLLOW_SECONDS = 0.005
Progress = Callable[[int], object]


class Key(NamedTuple):
    identity: str
    recipient: str


def new_key() -> Key:
    *_, comment, identity = programs.run("age-keygen").splitlines()
    return Key(identity, comment.split()[-1])


def recipient_of(identity: Path) -> str:
    return programs.run("age-keygen", "-y", identity).strip()


def check_recipient(recipient: str) -> None:
    # A plugin's recipient has a second 1, and the guest has no plugins.
    native = recipient.startswith("age1") and "1" not in recipient[4:]
    require(
        native or recipient.startswith(("ssh-ed25519 ", "ssh-rsa ")),
        "the recipient must be a public key: age1..., ssh-ed25519 ... or ssh-rsa ...",
    )
    programs.run("age", "--armor", f"--recipient={recipient}")


def write_all(file: FileIO, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(file.fileno(), view) :]


def _digest(source: FileIO, ended: Callable[[], bool], use: Callable[[memoryview], object]) -> str:
    """Reads until nothing is left and nothing more will come."""
    digest, buffer = hashlib.sha256(), memoryview(bytearray(CHUNK))
    while True:
        last = ended()
        while size := source.readinto(buffer):
            digest.update(buffer[:size])
            use(buffer[:size])
        if last:
            return digest.hexdigest()
        time.sleep(FOLLOW_SECONDS)


@contextmanager
def _age(
    arguments: list[str], output: FileIO | int
) -> Iterator[tuple["subprocess.Popen[bytes]", ThreadPoolExecutor]]:
    pipe, argv = subprocess.PIPE, [programs.find("age"), *arguments]
    with (
        subprocess.Popen(argv, bufsize=0, stdin=pipe, stdout=output, stderr=pipe) as process,
        ThreadPoolExecutor(1) as thread,
    ):
        for end in filter(None, (process.stdin, process.stdout)):
            with suppress(AttributeError, PermissionError):  # only Linux has it, up to a quota
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, 1024 * 1024)
        failure = None
        try:
            yield process, thread
        except BaseException as error:
            failure = error
            process.kill()
        process.wait()
        # Where age has a complaint, it is the cause of whatever else went wrong.
        if complaint := cast(FileIO, process.stderr).readline():
            raise SealError(complaint.decode(errors="replace").strip())
        if failure:
            raise failure
        require(process.returncode == 0, f"age ended with status {process.returncode}")


def encrypt(
    produce: Callable[[FileIO], None], recipient: str, target: Path, progress: Progress
) -> str:
    """Encrypts what `produce` writes. Returns the ciphertext's digest."""
    # age writes the file itself, and the digest follows in the page cache, which saves two copies.
    with (
        FileIO(target, "x") as output,
        FileIO(target) as written,
        _age([f"--recipient={recipient}"], output) as (process, thread),
    ):
        digest = thread.submit(
            _digest, written, lambda: process.poll() is not None, lambda data: progress(len(data))
        )
        with cast(FileIO, process.stdin) as plain:
            produce(plain)
        return digest.result()


def decrypt(
    source: Path, identity: Path, consume: Callable[[FileIO], None], progress: Progress
) -> str:
    """Has `consume` read the plaintext. Returns the digest of the ciphertext that it came from."""
    arguments = ["--decrypt", f"--identity={identity.absolute()}"]
    with FileIO(source) as file, _age(arguments, subprocess.PIPE) as (process, thread):
        encrypted, plain = cast(FileIO, process.stdin), cast(FileIO, process.stdout)

        def pass_on(data: memoryview) -> None:
            write_all(encrypted, data)
            progress(len(data))

        def feed() -> str:
            with encrypted:
                return _digest(file, lambda: True, pass_on)

        digest = thread.submit(feed)
        consume(plain)
        while plain.read(CHUNK):
            pass
        return digest.result()
