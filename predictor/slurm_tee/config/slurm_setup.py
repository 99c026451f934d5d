"""What a site's Slurm files say about a node, and about the hooks that slurm-tee hangs on."""

import functools
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_tee import paths
from slurm_tee.cluster.snapshot import host_names, host_patterns
from slurm_tee.config import slurm_conf
from slurm_tee.config.slurm_conf import Line
from slurm_tee.paths import present

PLUGIN = "spank_tee.so"
GUARD = "prolog-guard"
_MAX_DEPTH = 16
_MULTIPLES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Need(NamedTuple):
    """A word that one of Slurm's settings must have."""

    finding: str
    file: str
    key: str
    words: tuple[str, ...]  # the first is the one to add, and any will do
    consequence: str
    is_list: bool = True
    essential: bool = True


# fmt: off
NEEDS = (
    Need("prolog-flags", "slurm.conf", "PrologFlags", ("Contain", "X11"),
         "no guest or container is started"),
    Need("filter-off", "slurm.conf", "JobSubmitPlugins", ("lua", "job_submit/lua"),
         "--tee and --sensitivity choose no partition, and no minimum is enforced"),
    Need("proctrack", "slurm.conf", "ProctrackType", ("proctrack/cgroup", "cgroup", ""),
         "a job has no cgroup to hold its guest", is_list=False),
    Need("task-plugin", "slurm.conf", "TaskPlugin", ("task/cgroup", "cgroup"),
         "a job has no cgroup to hold its guest"),
    Need("memory-cgroup", "cgroup.conf", "ConstrainRAMSpace", ("yes", "true", "up", "1"),
         "nothing limits the memory that a guest locks", is_list=False),
    Need("cpu-cgroup", "cgroup.conf", "ConstrainCores", ("yes", "true", "up", "1"),
         "a guest takes every CPU of its node", is_list=False),
    Need("interactive-step", "slurm.conf", "LaunchParameters", ("use_interactive_step",),
         "the shell of salloc runs on the login node, unprotected", essential=False),
)
# fmt: on


class Listing(NamedTuple):
    """The plugin's line in plugstack.conf."""

    line: Line
    required: bool
    plugin: Path


def text_of(file: Path) -> str:
    """Empty if it can't be read."""
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def words(value: str) -> list[str]:
    return [word for word in value.split(",") if word]


def _count(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,18})([kmg]?)", text.lower())
    return int(match[1]) * _MULTIPLES[match[2]] if match else None


def _has(hostlist: str, node: str) -> bool:
    # A cluster has many lists, and few that are worth expanding.
    patterns = host_patterns(hostlist)
    return any(node.startswith(p.partition("[")[0]) and node in host_names(p) for p in patterns)


def _fails_with_guard(script: str) -> bool:
    """Whether a shell script runs the guard, and fails when that does."""
    code = re.sub(r"(?m)(?:^|\s)#.*", "", script).replace("\\\n", " ").strip()
    call = rf"""[^\s=]*{GUARD}["']?(?: +[0-9&]?>[>&]? *[^\s;|]+)*"""
    leave = r"(?:\{[^}]*?)?exit\b(?! +0+\b)"
    if re.search(rf"(?m)^\s*(?:exec +{call}|{call} *\|\|\s*{leave}|{call}\Z)", code):
        return True
    if not (plain := re.search(rf"(?m)^\s*{call} *$", code)):
        return False
    before = script.partition("\n")[0] + "\n" + code[: plain.start()]
    signs = re.findall(r"(?m)^(?:#!|\s*set\b).*?\s([-+])(?:[a-z]*e|[a-z]*o errexit)", before)
    return signs[-1:] == ["-"]


def _listings(file: Path, folders: list[str], depth: int = 0) -> Iterator[Listing]:
    for number, text in enumerate(text_of(file).split("\n"), 1):
        kind, name, *_ = [*text.partition("#")[0].split(), "", ""]
        if kind == "include" and depth < _MAX_DEPTH:
            for included in sorted(glob.glob(str(file.parent / name))):
                yield from _listings(Path(included), folders, depth + 1)
        elif os.path.basename(name) == PLUGIN:
            places = [Path(folder, name) for folder in folders]
            plugin = next((place for place in places if place.exists()), Path(name))
            yield Listing(Line(file, number, {}), kind == "required", plugin)


class SlurmSetup:
    def __init__(self, file: str) -> None:
        self.file = Path(file)
        self._lines = {"slurm.conf": slurm_conf.lines(self.file)}

    def path(self, name: str) -> Path:
        if name == "plugstack.conf":
            return self.file.parent / (self.value("PlugStackConfig") or name)
        return self.file if name == "slurm.conf" else self.file.parent / name

    def lines(self, key: str, file: str = "slurm.conf") -> list[Line]:
        """Those that set the key."""
        if file not in self._lines:
            path = self.path(file)
            self._lines[file] = slurm_conf.lines(path) if present(path) else []
        return [line for line in self._lines[file] if key.lower() in line.pairs]

    def value(self, key: str, file: str = "slurm.conf") -> str:
        found = self.lines(key, file)
        return found[-1].pairs[key.lower()] if found else ""

    def has(self, key: str, *wanted: str, file: str = "slurm.conf") -> bool:
        given = self.value(key, file).lower().split(",")
        return any(word.lower() in given for word in wanted)

    def meets(self, need: Need) -> bool:
        return self.has(need.key, *need.words, file=need.file)

    def mended(self, need: Need) -> str:
        """The value that meets the need, and keeps what the site has."""
        kept = words(self.value(need.key, need.file)) if need.is_list else []
        return ",".join([*(word for word in kept if not word.endswith("/none")), need.words[0]])

    def _records(self, key: str) -> Iterator[Line]:
        """Nodes or partitions, with what a DEFAULT line gives them."""
        defaults: dict[str, str] = {}
        for line in self.lines(key):
            if line.pairs[key].upper() == "DEFAULT":
                defaults |= line.pairs
            else:
                yield line._replace(pairs=defaults | line.pairs)

    @functools.cached_property
    def nodes(self) -> list[Line]:
        return list(self._records("nodename"))

    @functools.cached_property
    def partitions(self) -> dict[str, Line]:
        return {line.pairs["partitionname"]: line for line in self._records("partitionname")}

    def node(self, name: str) -> Line | None:
        return next((line for line in self.nodes if _has(line.pairs["nodename"], name)), None)

    def own_name(self) -> str:
        """This machine's name among Slurm's nodes, or else its host name."""
        host = os.uname().nodename.partition(".")[0]
        if name := os.environ.get("SLURMD_NODENAME"):
            return name
        for line in self.nodes:
            if _has(hosts := line.pairs.get("nodehostname", ""), host):
                return host_names(line.pairs["nodename"])[host_names(hosts).index(host)]
        return host

    def partitions_of(self, node: str) -> list[str]:
        if not (own := self.node(node)):
            return []
        features = words(own.pairs.get("features") or own.pairs.get("feature", ""))
        groups = {"ALL", "all"} | {
            line.pairs["nodeset"]
            for line in self.lines("nodeset")
            if _has(line.pairs.get("nodes", ""), node) or line.pairs.get("feature") in features
        }
        lists = {name: line.pairs.get("nodes", "") for name, line in self.partitions.items()}
        return [name for name, of in lists.items() if groups & set(words(of)) or _has(of, node)]

    def is_controller(self, node: str) -> bool:
        hosts = [line.pairs["slurmctldhost"] for line in self.lines("SlurmctldHost")]
        names = {host.partition("(")[0].partition(".")[0] for host in hosts}
        return node in names or self.value("ControlMachine") == node

    def gres_count(self, node: str, name: str) -> int | None:
        """In slurm.conf."""
        line = self.node(node)
        for entry in words(line.pairs.get("gres", "")) if line else []:
            first, *rest = entry.split(":")
            if first == name:
                return _count(rest[-1]) if rest else 1
        return None

    def gres_line(self, node: str, name: str) -> Line | None:
        """In gres.conf."""
        named = (line for line in self.lines("Name", "gres.conf") if line.pairs["name"] == name)
        return next((line for line in named if _has(line.pairs.get("nodename", node), node)), None)

    def gres_conf_count(self, node: str, name: str) -> int | None:
        line = self.gres_line(node, name)
        return _count(line.pairs.get("count", "1")) if line else None

    def listings(self) -> list[Listing]:
        usual = [*glob.glob("/usr/lib/*/slurm-wlm"), *glob.glob(f"{paths.SLURM_PREFIX}/lib*/slurm")]
        folders = self.value("PluginDir").split(":") if self.value("PluginDir") else usual
        return list(_listings(self.path("plugstack.conf"), folders))

    def prologs(self) -> list[Path]:
        patterns = [line.pairs["prolog"] for line in self.lines("Prolog")]
        return [Path(name) for p in patterns for name in glob.glob(str(self.file.parent / p))]

    def has_guard(self) -> bool:
        """As a Prolog of its own, or called by one of the site's that heeds its status."""
        return any(
            script.resolve().name == GUARD or _fails_with_guard(text_of(script))
            for script in self.prologs()
        )

    def calls_filter(self) -> bool:
        code = re.sub(r"--.*", "", text_of(self.path("job_submit.lua")))
        return all(word in code for word in ("slurm_tee", ".submit", ".modify"))
