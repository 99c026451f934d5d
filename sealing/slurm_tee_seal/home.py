"""The owner's private folder: keys, approved manifests, certificates and the broker's records."""

import hashlib
import json
import os
import re
import shutil
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from slurm_tee_seal import age, manifest
from slurm_tee_seal.errors import SealError, parsing, require
from slurm_tee_seal.files import FORMAT, new_folder, sync_folder, write_durably
from slurm_tee_seal.manifest import Manifest
from slurm_tee_seal.snp import appraisal, measurement
from slurm_tee_seal.snp.certificates import private_pem


def _broker_credentials() -> str:
    """Guests pin the key, and look at nothing else in the certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=stee-seal broker")
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(days=3650)
    ).sign(key, hashes.SHA256())
    return (private_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)).decode()


def _adopt(system: Path, systems: Path) -> str:
    """Keeps a copy, so that results still open after the site has changed its image."""
    measurement.boot_of(system).measure(measurement.Shape(1, 0))
    digest = measurement.system_digest(system)
    if not (systems / digest).exists():
        with new_folder(systems / digest) as draft:
            for name in measurement.FILES:
                if (system / name).exists():
                    shutil.copyfile(system / name, draft / name)
    return digest


def create(path: Path, broker: str | None, minimum_tcb: list[str]) -> None:
    appraisal.parse_minimums(minimum_tcb, "--minimum-tcb")
    settings = {"format": FORMAT, "minimum_tcb": minimum_tcb}
    if broker:
        manifest.split_address(broker)
        settings["broker"] = broker
    with new_folder(path, 0o700) as draft:
        for folder in ("approved", "certs", "keys", "revoked", "systems"):
            (draft / folder).mkdir()
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
        write_durably(draft / "settings.toml", "".join(lines))
        write_durably(draft / "identity.txt", age.new_key().identity + "\n")
        write_durably(draft / "broker.pem", _broker_credentials())
    sync_folder(path.parent)


def refuse_homes(folder: Path) -> None:
    """For what leaves unencrypted. Homes are known by their files, so that a copy counts too."""
    marks, real = {"identity.txt", "broker.pem"}, folder.resolve()
    around = (each for each in real.parents if all((each / name).exists() for name in marks))
    within = (Path(each) for each, _, files in os.walk(real) if marks.issubset(files))
    found = next(around, None) or next(within, None)
    require(
        not found,
        f"{found} holds the owner's keys, and {folder} would go to the cluster unencrypted; "
        "keep the two apart",
    )


def default_path() -> Path:
    return Path(os.environ.get("STEE_SEAL_HOME") or Path.home() / ".stee-seal")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = path / "identity.txt"
        self.credentials = path / "broker.pem"
        self.certs = path / "certs"
        file = path / "settings.toml"
        require(file.exists(), f"{path} is not set up; run `stee-seal init`")
        with parsing(file):
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            require(settings.pop("format") == FORMAT, f"{file} is from a later release")
            self._broker = settings.pop("broker", "")
            self.minimum_tcb = appraisal.parse_minimums(settings.pop("minimum_tcb"), file)
        require(not settings, f"{file} has the unknown key {', '.join(settings)}")

    def broker(self) -> str:
        require(self._broker, f'add broker = "HOST:PORT" to {self.path / "settings.toml"}')
        manifest.split_address(self._broker)
        return str(self._broker)

    def broker_key(self) -> str:
        key = x509.load_pem_x509_certificate(self.credentials.read_bytes()).public_key()
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return hashlib.sha256(key.public_bytes(serialization.Encoding.DER, form)).hexdigest()

    def _entry(self, folder: str, digest: str) -> Path:
        require(re.fullmatch("[0-9a-f]{64}", digest), f"{digest!r:.80} is no SHA-256 digest")
        return self.path / folder / digest

    def keep_key(self, digest: str, identity: str) -> None:
        write_durably(self._entry("keys", digest), identity)

    def key(self, digest: str) -> str:
        file = self._entry("keys", digest)
        require(file.exists(), f"this home has no key for the data with digest {digest}")
        return file.read_text()

    def adopt_system(self, system: Path) -> str:
        return _adopt(system, self.path / "systems")

    def system(self, digest: str) -> Path:
        return self._entry("systems", digest)

    def approve(self, approved: Manifest) -> None:
        write_durably(self._entry("approved", approved.digest()), approved.text())

    def approved(self, digest: str) -> Manifest:
        file = self._entry("approved", digest)
        require(file.exists(), f"the manifest {digest} is not one that the owner approved")
        return manifest.parse(file.read_text(), file)

    def expect(self, expected: Manifest) -> None:
        """Apart from the approved: anyone can write a manifest that names this home's data."""
        (self.path / "expected").mkdir(exist_ok=True)
        write_durably(self._entry("expected", expected.digest()), expected.text())

    def openable(self, digest: str) -> Manifest:
        """A manifest whose results are welcome. It may have no right to any key."""
        file = self._entry("expected", digest)
        return manifest.parse(file.read_text(), file) if file.exists() else self.approved(digest)

    def revoke(self, digest: str) -> None:
        self.approved(digest)
        write_durably(self._entry("revoked", digest), "")

    def is_revoked(self, digest: str) -> bool:
        """Not by Path.exists, which takes a failing disk for a no."""
        try:
            self._entry("revoked", digest).stat()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise SealError(f"can't tell if the manifest is revoked: {error.strerror}") from None
        return True
