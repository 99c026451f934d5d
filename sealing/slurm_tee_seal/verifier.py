"""What the broker and `open` both ask of a report."""

import functools
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from slurm_tee_seal.errors import require
from slurm_tee_seal.home import Home
from slurm_tee_seal.manifest import Manifest
from slurm_tee_seal.snp import appraisal, certificates, measurement
from slurm_tee_seal.snp.measurement import Shape
from slurm_tee_seal.snp.report import Report

NOT_PROTECTED = "NOT PROTECTED"


@functools.lru_cache(maxsize=256)
def _expected(system: Path, shape: Shape) -> bytes:
    return measurement.boot_of(system).measure(shape)


class Verifier:
    def __init__(self, home: Home, test_root: Path | None) -> None:
        self.home = home
        self._test_chain = certificates.read(test_root) if test_root else []
        root = self._test_chain[-1] if test_root else None
        self._trust = appraisal.Trust(home.minimum_tcb, root)

    def check(
        self, report: Report, shape: Shape, at: datetime, find: Callable[[str], Manifest]
    ) -> tuple[Manifest, str]:
        """The manifest that this guest runs, which `find` must know, and the guest's protection."""
        cache = certificates.read_cache(self.home.certs) + self._test_chain
        product = appraisal.appraise_cached(report, cache, self._trust, at)
        manifest = find(report.raw("host_data").hex())
        system = self.home.system(manifest.system)
        require(
            product == appraisal.TEST or measurement.boot_of(system).firmware,
            "the manifest's system image has no firmware, so it serves emulation only",
        )
        require(
            report.raw("measurement") == _expected(system, shape),
            f"the guest's measurement is not that of the system image {manifest.system} "
            f"on {shape.vcpus} CPUs",
        )
        return manifest, NOT_PROTECTED if product == appraisal.TEST else "sev-snp"
