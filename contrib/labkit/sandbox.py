"""The namespaces and cgroups that hold a lab, and the way into them."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from labkit import cgroups, linux
from labkit.layout import VENV, LabError, Layout

Argv = Sequence[str | Path]


def wait_for[T](condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Polls until the condition gives something true, and returns that."""
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        if waited > timeout:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(min(0.01 + waited / 20, 0.2))
    return result


def identity(process: Path) -> str | None:
    """What tells a /proc folder's live process from a later one with the same pid."""
    try:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if fields[0] == "Z" else f"{boot}/{fields[19]}"


@contextmanager
def _children_in(process: Path | None) -> Iterator[None]:
    """Puts this thread's next children in the pid namespace of a /proc folder, or in a new one."""
    with open("/proc/self/ns/pid") as own:
        if process is None:
            os.unshare(os.CLONE_NEWPID)
        else:
            with open(process / "ns/pid") as other:
                os.setns(other.fileno(), os.CLONE_NEWPID)
        try:
            yield
        finally:
            os.setns(own.fileno(), os.CLONE_NEWPID)


class Sandbox:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._record = layout.root / "sandbox.json"

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._record.read_text()))
        except FileNotFoundError:
            return {"cgroups": []}

    @property
    def cgroups(self) -> list[Path]:
        """The lab's parent in each hierarchy, as the machine sees it."""
        return [Path(path) for path in self._read()["cgroups"]]

    @property
    def running(self) -> bool:
        record = self._read()
        return "pid" in record and identity(Path(f"/proc/{record['pid']}")) == record["identity"]

    @property
    def pid(self) -> int:
        if not self.running:
            raise LabError(f"lab {self.layout.name} is not running; start it with contrib/lab up")
        return int(self._read()["pid"])

    def path(self, inside: str | Path) -> Path:
        """The way from outside to something that only the lab sees, such as its /proc."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def start(self) -> None:
        parents = cgroups.plan(self.layout.name)
        record: dict[str, Any] = {"cgroups": list(map(str, parents))}
        self._record.write_text(json.dumps(record))
        for parent in parents:
            cgroups.create(parent)
        log = self.layout.logs / "init.log"
        main = [sys.executable, "-BES", Path(__file__).parent, "init", self.layout.name]
        with log.open("w") as errors, _children_in(None):
            init = subprocess.Popen(
                [*map(str, main)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd="/",
                env={"PATH": "/usr/sbin:/usr/bin"},
                start_new_session=True,
            )
        record |= {"pid": init.pid, "identity": identity(Path(f"/proc/{init.pid}"))}
        self._record.write_text(json.dumps(record))
        assert init.stdout
        with init.stdout:
            if not init.stdout.readline():
                raise LabError(f"the lab's namespaces could not be made:\n{log.read_text()}")
        init.returncode = 0  # It is meant to outlive this process.

    def stop(self) -> None:
        """Ends every process in the lab, by ending its first one."""
        if self.running:
            linux.send_signal(Path(f"/proc/{self.pid}"), signal.SIGKILL)
        wait_for(self._remove_cgroups, "the lab's processes to end")
        self._record.unlink(missing_ok=True)

    def _remove_cgroups(self) -> bool:
        with suppress(OSError):
            for parent in self.cgroups:
                cgroups.thaw(parent)
            for parent in self.cgroups:
                cgroups.remove(parent)
        return not any(parent.exists() for parent in self.cgroups)

    def environment(self, user: str) -> dict[str, str]:
        folders = [self.layout.stee.parent, VENV / "bin", "/usr/local/bin", "/usr/bin", "/usr/sbin"]
        return {
            "HOME": str(self.layout.homes / user),
            "LANG": "C.UTF-8",
            "LOGNAME": user,
            "PATH": ":".join(map(str, folders)),
            "SHELL": "/bin/bash",
            "USER": user,
        }

    def spawn(
        self,
        argv: Argv,
        *,
        user: str,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        beside: Path | None = None,
        service: str | None = None,
        **options: Any,
    ) -> subprocess.Popen[Any]:
        """Starts a command in the lab, as a child of the caller that signals reach directly.

        It shares the mounts and host name of the process whose /proc folder is `beside`.
        A `service` joins the lab's cgroups. Other options are Popen's.
        """
        parents = self.cgroups
        if service and cgroups.unified():
            # A new one each time: slurmd 24.11 leaves its own unable to take processes.
            parents = [parents[0] / "system.slice" / f"{service}-{time.monotonic_ns()}.service"]
            parents[0].mkdir()

        def join() -> None:
            for parent in parents:
                cgroups.join(parent)

        init = Path(f"/proc/{self.pid}")
        own = (beside or init) / "ns"
        enter = ["/usr/bin/nsenter", f"--target={init.name}", "--net", "--ipc", "--cgroup"]
        enter += [f"--mount={own}/mnt", f"--uts={own}/uts", f"--wdns={cwd or self.layout.work}"]
        become = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--"]
        with _children_in(init):
            return subprocess.Popen(
                [*enter, *become, *map(str, argv)],
                env=self.environment(user) | dict(env or {}),
                # With one, Python copies itself, which in tests costs more than the command.
                preexec_fn=join if service else None,
                umask=0o022,
                **options,
            )

    def output(self, argv: Argv, user: str = "root") -> str:
        """What a command prints. Its failure is an error."""
        pipe = subprocess.PIPE
        process = self.spawn(argv, user=user, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
        stdout, stderr = process.communicate()
        if process.returncode != 0:
            command = " ".join(map(str, argv))
            raise LabError(f"{command} failed:\n{(stdout + stderr).decode(errors='replace')}")
        return str(stdout.decode(errors="replace"))
