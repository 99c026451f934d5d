"""What a lab consists of, and where it keeps things. Paths are the same inside and outside."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# Others' measurements and reports, which are no part of the checkout.
DATA = Path(os.environ.get("SLURM_TEE_DATA") or CHECKOUT.parent / "shared/data")
LABS = Path("/var/lib/slurm-tee-lab")
CACHE = Path("/var/cache/slurm-tee-dev")
VENV = CACHE / "venv"

NODES = ("plain1", "sev1", "sev2", "sgx1")
RUN_DIR = "/run/slurm-tee"
ADDRESS = "192.0.2.1"


class LabError(Exception):
    """The lab can't do what was asked. The text says why."""


@dataclass(frozen=True)
class Account:
    """A user or a group. A remote one is in no file under /etc, as if it came from LDAP."""

    name: str
    id: int
    remote: bool = False
    members: tuple[str, ...] = ()


USERS = (Account("alice", 42001), Account("bob", 42002, remote=True))
GROUPS = (
    *USERS,
    Account("research", 42100, remote=True, members=("alice", "bob")),
    Account("slurm-tee", 42200),
)


def default_name() -> str:
    """The lab that the environment names, or else this checkout's own."""
    return os.environ.get("SLURM_TEE_LAB") or hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:8]


class Layout:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"\w[\w-]{0,31}", name, re.ASCII):
            raise LabError(f"{name!r} can't name a lab; use up to 32 letters, digits, - and _")
        self.name = name
        self.root = LABS / name
        self.source = self.root / "src"
        self.build = self.root / "build"
        self.prefix = self.root / "usr"
        self.stee = self.prefix / "bin/stee"
        self.lib_dir = self.prefix / "lib/slurm-tee"
        self.libexec_dir = self.prefix / "libexec/slurm-tee"
        self.data_dir = self.prefix / "share/slurm-tee"
        # Everything under here is made anew when the lab starts.
        self.live = self.root / "live"
        self.slurm_etc = self.live / "etc/slurm"
        self.conf_dir = self.live / "etc/slurm-tee"
        self.state_dir = self.live / "var/lib/slurm-tee"
        self.logs = self.live / "log"
        self.pids = self.live / "pid"
        self.homes = self.live / "home"
        self.tmp = self.live / "tmp"
        self.work = self.live / "work"

    def run_dir(self, node: str) -> Path:
        """The folder that this node sees as RUN_DIR."""
        return self.live / "run" / node
