"""A lab that is set up for sealed jobs, and an owner whose files lie outside its live folder."""

import contextlib
import shutil
import subprocess
from types import SimpleNamespace

from labkit.layout import ADDRESS, CACHE
from sealing import rig

PROGRAMS = ("bash", "bwa", "cat", "dd", "grep", "ls", "perl", "sleep")


def kernel_package():
    """The labs' own. None, which has `build_system` download one, if no lab has run yet."""
    return max((CACHE / "kernel").glob("*.deb"), default=None)


@contextlib.contextmanager
def sealed_cluster(lab):
    """Yields the owner, with the installed broker running."""
    private, shared = lab.paths.root / "owner", lab.folder()
    site = SimpleNamespace(
        authority=lab.paths.state_dir / "test-authority",
        system=lab.paths.lib_dir / "sealed",
        image=shared / "image",
        root=private / "root",
    )
    for folder in (private, site.authority):
        shutil.rmtree(folder, ignore_errors=True)
    lab.output(["stee", "image", "sealed", "--emulated", "--kernel", kernel_package()])
    lab.output(["stee-seal", "test-authority", site.authority])
    rig.must_seal("image", rig.make_root(site.root, *PROGRAMS), "-o", site.image)
    owner = rig.Owner(private, site, f"{ADDRESS}:6830", shared)
    argv = ["stee-seal", "broker", "--home", owner.home, "--test-root", owner.test_root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with lab.sandbox.spawn(argv, user="root", **pipes) as broker:
        try:
            assert b"NOT PROTECTED" in broker.stdout.readline()
            assert b"listening" in broker.stdout.readline()
            yield owner
        finally:
            broker.terminate()
            shutil.rmtree(private)


def submit(lab, bundle, *options):
    return lab.submit("touch stub-ran", f"--tee-sealed={bundle}", "--mem=256M", *options)


def results_of(job):
    return job.folder / f"slurm-{job.id}.sealed"
