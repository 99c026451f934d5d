"""Gets a kernel and its modules out of a Debian package, without installing it."""

import lzma
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from slurm_tee.errors import UserError

OLDEST = (6, 6)
_SIGNED = b"~Module signature appended~\n"


def _tool(*argv: str | Path, cwd: str | None = None) -> str:
    if not shutil.which(argv[0]):
        raise UserError(f"{argv[0]} is missing; build the image on Debian, and copy it here")
    english = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(argv, cwd=cwd, env=english, capture_output=True, text=True)
    if done.returncode != 0:
        raise UserError(f"{argv[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _too_old(release: str, oldest: tuple[int, int] = OLDEST) -> bool:
    return tuple(map(int, re.findall(r"\d+", release)[:2])) < oldest


def _current_package(flavour: str) -> str:
    # Debian 12's default kernel is too old, but it has a newer one under the first name.
    metapackages = (f"linux-image-6.12-{flavour}", f"linux-image-{flavour}")
    known = _tool("apt-cache", "pkgnames", "linux-image-").split()
    for metapackage in (name for name in metapackages if name in known):
        depends = _tool("apt-cache", "depends", metapackage)
        match = re.search(r"Depends: (linux-image-\S+)", depends)
        if match and not _too_old(match[1]):
            return match[1]
    raise UserError(
        f"apt offers no recent kernel as {' or '.join(metapackages)}; run apt-get update "
        "(Debian 12 has one in bookworm-security), or name a kernel package with --kernel"
    )


def download(folder: Path, flavour: str = "cloud-amd64") -> Path:
    """Fetches the distribution's kernel into the folder, checked by apt."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as partial:
        _tool("apt-get", "download", _current_package(flavour), cwd=partial)
        (package,) = Path(partial).iterdir()
        return package.replace(folder / package.name)


def _module_name(file: str) -> str:
    return os.path.basename(file).partition(".ko")[0].replace("-", "_")


class Kernel:
    """A kernel package, unpacked in a folder."""

    def __init__(self, package: Path, folder: Path, oldest: tuple[int, int] = OLDEST) -> None:
        _tool("dpkg-deb", "--extract", package.resolve(strict=True), folder)
        images = list(folder.glob("boot/vmlinuz-*"))
        lists = list(folder.glob("**/lib/modules/*/modules.builtin"))
        if len(images) != 1 or len(lists) != 1:
            raise UserError(
                f"{package} does not hold one kernel and its modules; "
                "name a linux-image package with a full version in its name"
            )
        self.image = images[0]
        self.release = lists[0].parent.name
        if _too_old(self.release, oldest):
            wanted = ".".join(map(str, oldest))
            raise UserError(f"{package} holds Linux {self.release}; guests need {wanted} or later")
        self._built_in = set(map(_module_name, lists[0].read_text().split()))
        self._needs_signatures = any(
            "CONFIG_MODULE_SIG_FORCE=y" in file.read_text() for file in folder.glob("boot/config-*")
        )
        self._files = {_module_name(file.name): file for file in lists[0].parent.rglob("*.ko*")}

    def _read(self, name: str) -> bytes:
        if not (file := self._files.get(name)):
            raise UserError(f"Linux {self.release} has no module {name}")
        if file.suffix not in (".ko", ".xz"):
            raise UserError(f"{file.name} is not plain or xz; use a kernel package of Debian's")
        code = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
        # Modules share one image with the kernel, so checking them takes time and proves nothing.
        return code if self._needs_signatures else code.removesuffix(_SIGNED)

    def modules(self, names: Iterable[str]) -> dict[str, bytes]:
        """Those that are not built in, each after the ones that it needs. NAME? may be absent."""
        ordered: dict[str, bytes] = {}
        seen = set(self._built_in)

        def add(name: str) -> None:
            if name in seen:
                return
            seen.add(name)
            code = self._read(name)
            # The package has no modules.dep: installing it would make that from these fields.
            for field in re.findall(rb"(?<!\w)depends=([\w,-]+)\0", code):
                for needed in field.decode().split(","):
                    add(_module_name(needed))
            ordered[name] = code

        for name in names:
            if not name.endswith("?") or name[:-1] in self._files:
                add(_module_name(name.removesuffix("?")))
        return ordered
