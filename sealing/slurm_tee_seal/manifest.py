"""A job's manifest. Its file is init-data as Trustee defines it, and its SHA-256 is HOST_DATA.

guest/sealed/manifest.c reads the same file.
"""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from slurm_tee_seal.errors import parsing, require
from slurm_tee_seal.files import FORMAT, read_small, versioned

FILE = "manifest.toml"
MAX_PARTS = 18  # the job, the image and 16 data sets; each takes one of the guest's PCI slots
MAX_NODES = 256
_HEAD = 'version = "0.1.0"\nalgorithm = "sha256"\n\n[data]\n"manifest.json" = \'\'\'\n'
_TAIL = "\n'''\n"


@dataclass(frozen=True)
class Part:
    kind: str  # "age", an encrypted tar archive; or "verity", a squashfs followed by its hash tree
    digest: str  # the ciphertext's SHA-256, or the root hash
    size: int  # of the ciphertext, or of the squashfs alone


@dataclass(frozen=True)
class Manifest:
    parts: tuple[Part, ...]  # the job, the software image, then the data sets
    system: str  # the digest of the system image
    recipient: str
    broker: str  # HOST:PORT
    broker_key: str  # the SHA-256 of its SubjectPublicKeyInfo
    expires: str
    runs: int
    array: tuple[int, int] | None  # the first and the last index
    disk_scratch: bool
    nodes: int

    def text(self) -> str:
        fields = json.dumps({"format": FORMAT} | dataclasses.asdict(self), indent=1)
        return _HEAD + fields.replace("'", "\\u0027") + _TAIL

    def digest(self) -> str:
        return digest_of(self.text())


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def parse(text: str, what: object = "the manifest") -> Manifest:
    changed = f"{what} was changed after it was packed; copy it as it is"
    require(text.startswith(_HEAD), changed)
    with parsing(what):
        fields = versioned(text.removeprefix(_HEAD).removesuffix(_TAIL), what)
        fields["parts"] = tuple(Part(**part) for part in fields["parts"])
        fields["array"] = fields["array"] and tuple(fields["array"])
        manifest = Manifest(**fields)
        require(2 <= len(manifest.parts) <= MAX_PARTS, f"{what} has too few or too many parts")
    require(manifest.text() == text, changed)
    return manifest


def load(bundle: Path) -> Manifest:
    require((bundle / FILE).exists(), f"{bundle} is no bundle: it has no {FILE}")
    return parse(read_small(bundle / FILE).decode(errors="replace"), bundle / FILE)


def part_file(bundle: Path, index: int) -> Path:
    return bundle / f"part-{index}"


def node_folder(results: Path, rank: int, nodes: int) -> Path:
    return results / f"node-{rank}" if nodes > 1 else results


def split_address(address: str) -> tuple[str, int]:
    with parsing(f"the address {address!r}"):
        split = urlsplit(f"//{address}")
        valid = split.hostname and split.port and split.netloc == address
        require(valid and address.isascii(), f"the address {address!r} is not HOST:PORT")
        return split.hostname or "", split.port or 0
