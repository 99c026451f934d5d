"""Builds the system image of sealed jobs: everything that a sealed guest's measurement covers."""

import hashlib
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from slurm_tee.errors import UserError
from slurm_tee.image import build, cpio, kernel

FILES = {"cmdline", "firmware.fd", "initrd.img", "vmlinuz", ".packages"}
OLDEST = (6, 12)  # for dm-verity's panic_on_error
PROGRAMS = ("/usr/bin/age", "/usr/bin/tar", "/usr/sbin/mke2fs")
LIBRARIES = ("-ljose", "-ljansson", "-lssl", "-lcrypto")
# guest/sealed loads each group when it needs it.
MODULES = {
    "port": ("virtio_pci", "virtio_console"),
    "base": ("virtio_blk", "sha256_ssse3", "dm_verity", "squashfs"),
    "snp": ("aesni_intel", "ghash_generic", "gcm", "sev_guest"),
    "mesh": ("virtio_net", "wireguard"),
    "scratch": ("aegis128", "aegis128_aesni", "dm_integrity", "dm_crypt"),
}
CMDLINE = (
    # No console and no keyboard, and any fault in the kernel ends the guest.
    "console=null quiet 8250.nr_uarts=0 panic=-1 oops=panic efi=noruntime "
    # The host writes the ACPI tables, and no measurement covers them: their code must not run.
    # With nothing to announce the PCI bus, lastbus=1 has the kernel look for it.
    "pci=lastbus=1 pnpacpi=off "
    "initcall_blacklist=acpi_init,i8042_init,tracer_init_tracefs,trace_eval_init "
    # 32 MiB of bounce buffers. The rest skips slow probes.
    "swiotlb=16384,force cryptomgr.notests no_timer_check rcupdate.rcu_expedited=1"
)
_SOURCES = ("guest/sealed/*.c", "guest/system/*.c", "guest/channel/io.c")
_REMEDY = "install the packages that docs/sealed.md lists for the system image"


def _run(*argv: str | Path, cwd: Path | None = None) -> str:
    # Nothing in the caller's environment may change the bytes.
    env = {"PATH": "/usr/local/bin:/usr/bin", "LC_ALL": "C"}
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        raise UserError(f"{argv[0]} is missing; {_REMEDY}") from None
    if done.returncode != 0:
        raise UserError(f"{argv[0]} failed: {done.stderr.strip()}\n{_REMEDY}")
    return done.stdout


def _compile(source: Path, program: Path) -> None:
    if not (source / "guest/sealed").is_dir():
        raise UserError(f"{source} has no guest/sealed; name slurm-tee's sources with --source")
    flags = ["-std=gnu23", "-O2", "-s", "-D_GNU_SOURCE", "-D_FORTIFY_SOURCE=2", "-I."]
    flags += ["-fstack-protector-strong", "-Wl,-z,relro"]
    sources = sorted(str(file.relative_to(source)) for at in _SOURCES for file in source.glob(at))
    _run("gcc", *flags, *sources, *LIBRARIES, "-o", program, cwd=source)


def _libraries(*programs: str | Path) -> list[str]:
    printed = _run("ldd", *programs)
    return sorted(set(re.findall(r"(/\S+) \(0x", printed)))


def _packages(files: list[str]) -> str:
    """What an owner must install to get the same bytes. It is no part of the measurement."""
    owners = _run("dpkg-query", "--search", *(f"*/{PurePath(file).name}" for file in files))
    wanted = re.findall(
        r"^([^\s,]+): (?:/usr)?/(?:s?bin|lib/x86_64-linux-gnu)/[^/]+$", owners, re.M
    )
    linker = _run("gcc", "-print-prog-name=ld").strip()
    tools = [_run(tool, "--version").splitlines(keepends=True)[0] for tool in ("gcc", linker)]
    return "".join(tools) + _run("dpkg-query", "--show", *sorted(set(wanted)))


def _entries(files: dict[str, bytes]) -> Iterator[cpio.Entry]:
    folders = {str(parent) for name in files for parent in PurePath(name).parents} - {"."}
    for name in sorted(folders | {"dev", "proc", "sys"}):
        yield cpio.Entry(name, stat.S_IFDIR | 0o755)
    for name, data in sorted(files.items()):
        yield cpio.Entry(name, stat.S_IFREG | 0o755, data)


def _module_files(linux: kernel.Kernel) -> dict[str, bytes]:
    always = linux.modules([*MODULES["port"], *MODULES["base"]])
    files: dict[str, bytes] = {}
    for group, names in MODULES.items():
        for name, code in linux.modules(names).items():
            if group in ("port", "base") or name not in always:
                files[f"modules/{len(files):02}-{group}-{name}.ko"] = code
    return files


def build_system(package: Path | None, firmware: Path | None, source: Path, output: Path) -> str:
    """Returns the digest by which manifests name the image."""
    output = build.replaceable(output, FILES)
    for program in PROGRAMS:
        if not os.path.exists(program):
            raise UserError(f"{program} is missing; {_REMEDY}")
    with tempfile.TemporaryDirectory() as scratch:
        init = Path(scratch, "init")
        _compile(source, init)
        copied = [*PROGRAMS, *_libraries(init, *PROGRAMS)]
        package = package or kernel.download(Path(scratch))
        linux = kernel.Kernel(package, Path(scratch, "tree"), OLDEST)
        files = {file.lstrip("/"): Path(file).read_bytes() for file in copied}
        files |= {"init": init.read_bytes()} | _module_files(linux)
        image = {
            "cmdline": CMDLINE.encode(),
            **({"firmware.fd": firmware.read_bytes()} if firmware else {}),
            "initrd.img": cpio.archive(_entries(files)),
            "vmlinuz": linux.image.read_bytes(),
        }
    build.publish(image | {".packages": f"{package.name}\n{_packages(copied)}".encode()}, output)
    sums = [f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in image.items()]
    return hashlib.sha256("".join(sums).encode()).hexdigest()
