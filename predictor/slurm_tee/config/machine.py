"""What a machine's processor, kernel and programs offer."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from slurm_tee import paths
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.config.slurm_setup import text_of

SEV_GENERATIONS = tuple(name for name, row in PROTECTIONS.items() if row.kind == "sev")
SGX_DEVICES = ("/dev/sgx_enclave", "/dev/sgx/enclave", "/dev/isgx")
_LIBRARIES = ("/usr/local/lib", "/usr/local/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib64")
_PATIENCE_SECONDS = 20

Version = tuple[int, ...]


def version_in(text: str) -> Version | None:
    match = re.search(r"[0-9]+(?:\.[0-9]+)+", text)
    return tuple(map(int, match[0].split("."))) if match else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def slurm_release(version: Version) -> str:
    return f"{version[0]}.{version[1]:02}"


class Machine:
    """Every path is taken under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root

    def path(self, name: str | Path) -> Path:
        return self.root / str(name).lstrip("/")

    def text(self, name: str) -> str:
        return text_of(self.path(name)).strip()

    def program(self, name: str, *folders: str) -> Path | None:
        """The PATH comes last, since a health check has none."""
        places = [*folders, "/usr/local/bin", "/usr/bin", "/usr/sbin", *os.get_exec_path()]
        found = shutil.which(name, path=":".join(str(self.path(place)) for place in places))
        return Path(found) if found else None

    def slurm_program(self, name: str) -> Path | None:
        return self.program(name, f"{paths.SLURM_PREFIX}/bin", f"{paths.SLURM_PREFIX}/sbin")

    def output(self, program: Path | None, *arguments: str) -> str:
        """Empty if it can't be run."""
        if not program:
            return ""
        try:
            return subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""

    @functools.cached_property
    def cpu(self) -> dict[str, str]:
        """The first one only: the kernel takes a while to describe hundreds."""
        fields = {}
        with self.path("/proc/cpuinfo").open() as cpus:
            while (line := cpus.readline()).strip():
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
        return fields

    def has_flag(self, name: str) -> bool:
        """The kernel drops the flag of a feature that the firmware has left off."""
        return name.replace("-", "_") in self.cpu.get("flags", "").split()

    def kvm_switch(self, generation: str) -> bool | None:
        """None if kvm_amd is not loaded, or is too old to have that switch."""
        value = self.text(f"/sys/module/kvm_amd/parameters/{generation.replace('-', '_')}")
        return value in ("Y", "1") if value else None

    def key_slots(self, generation: str) -> int | None:
        files = ("/sys/fs/cgroup/misc.capacity", "/sys/fs/cgroup/misc/misc.capacity")
        pool = "sev" if generation == "sev" else "sev_es"
        for file in files:
            if self.path(file).exists():
                match = re.search(rf"(?m)^{pool} ([0-9]+)", self.text(file))
                return int(match[1]) if match else 0
        return None

    @property
    def sgx_device(self) -> str | None:
        return next((name for name in SGX_DEVICES if self.path(name).exists()), None)

    def _numa_folders(self) -> list[Path]:
        folders = self.path("/sys/devices/system/node").glob("node[0-9]*")
        return sorted(folders, key=lambda folder: int(folder.name[4:]))

    @property
    def epc_mib(self) -> int | None:
        sizes = [text_of(folder / "x86/sgx_total_bytes") for folder in self._numa_folders()]
        return sum(int(size) for size in sizes if size) >> 20 or None

    def capacity(self, protection: str) -> int | None:
        """In the unit of its GRES."""
        return self.key_slots(protection) if protection in SEV_GENERATIONS else self.epc_mib

    def numa_layout(self) -> list[str]:
        """A line for each node."""
        layout = []
        for folder in self._numa_folders():
            total = re.search(r"MemTotal:\s*([0-9]+)", text_of(folder / "meminfo"))
            cpus = text_of(folder / "cpulist").strip() or "none"
            layout.append(f"{folder.name}: CPUs {cpus}, {int(total[1]) >> 10 if total else 0} MiB")
        return layout

    def protections(self) -> list[str]:
        """Those that the hardware has turned on, the strongest first."""
        found = [g for g in SEV_GENERATIONS[::-1] if self.kvm_switch(g) and self.key_slots(g) != 0]
        found += ["sgx"] if self.sgx_device else []
        return found + (["sme"] if self.has_flag("sme") else [])

    @functools.cached_property
    def slurm_version(self) -> Version | None:
        # The daemons say it without reading slurm.conf, or loading a plugin.
        programs = filter(None, map(self.slurm_program, ("slurmd", "slurmctld", "sinfo")))
        return version_in(self.output(next(programs, None), "-V"))

    @functools.cached_property
    def libvirt(self) -> Path | None:
        places = (self.path(folder) / "libvirt.so.0" for folder in _LIBRARIES)
        return next((place.resolve() for place in places if place.exists()), None)

    @property
    def libvirt_version(self) -> Version | None:
        """Release 11.3.0 is libvirt.so.0.11003.0."""
        number = version_in(self.libvirt.name) if self.libvirt else None
        return divmod(number[1], 1000) if number else None

    def slurmd_status(self) -> str:
        """The status and limits of a running slurmd, as /proc gives them."""
        for process in self.path("/proc").glob("[0-9]*"):
            if text_of(process / "comm") == "slurmd\n":
                return text_of(process / "status") + text_of(process / "limits")
        return ""

    def summary(self) -> dict[str, str]:
        release = re.search(r'PRETTY_NAME="?([^"\n]*)', self.text("/etc/os-release"))
        slots = [f"{n} for {g}" for g in SEV_GENERATIONS[:2] if (n := self.key_slots(g))]
        facts = {
            "system": release[1] if release else "unknown",
            "kernel": self.text("/proc/sys/kernel/osrelease"),
            "processor": self.cpu.get("model name", "unknown"),
            "TEE": ", ".join(self.protections()) or "none",
            "key slots": ", ".join(slots),
            "EPC": f"{self.epc_mib} MiB" if self.epc_mib else "",
            "NUMA": "; ".join(self.numa_layout()),
        }
        return {name: value for name, value in facts.items() if value}
