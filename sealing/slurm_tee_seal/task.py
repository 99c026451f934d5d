"""What runs on each node in place of a sealed job's script, as the job's user.

Slurm starts it on the first node, and the supervisor on any other. They hear of each other through
files in the results folder.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from slurm_tee_seal import manifest
from slurm_tee_seal.carrier import RESULTS, Carrier, Message, Reporter, printable
from slurm_tee_seal.errors import SealError, require
from slurm_tee_seal.manifest import Manifest

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
STOP = "stop"  # in the results folder: a node has failed or was stopped, so all stop
ENDED = "ended"  # in a node's folder: its outcome, or why it has none
POLL_SECONDS = 0.5
BEAT_SECONDS = 5
SILENT_BEATS = 60  # well over the minute for which NFS may hide a change
LOST = "its carrier stopped answering; it was killed, or lost the shared folder"


def _task_index(packed: Manifest) -> int | None:
    given = os.environ.get("SLURM_ARRAY_TASK_ID")
    if not packed.array:
        require(given is None, "the bundle was packed without --array, so it can't run as one")
        return None
    first, last = packed.array
    valid = given and given.isdecimal() and first <= int(given) <= last
    require(valid, f"the bundle is an array; submit it with --array, within {first}-{last}")
    return int(given or 0)


def _open_disks(bundle: Path, packed: Manifest, stack: ExitStack) -> list[int]:
    disks = []
    for index, part in enumerate(packed.parts):
        path = manifest.part_file(bundle, index)
        require(path.is_file(), f"{path} is missing; copy what it links to as well (rsync -L)")
        require(path.stat().st_size >= part.size, f"{path} is too short; copy it again")
        disks.append(stack.enter_context(path.open("rb")).fileno())
    return disks


def _supervisor_failure(job_folder: Path) -> SealError:
    """The supervisor holds the lock until it has written down why it ends."""
    with suppress(OSError), (job_folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    with suppress(OSError):
        return SealError((job_folder / "failure").read_text(errors="replace"))
    return SealError("the job's supervisor was killed, and its guest with it")


def _connect(job_folder: Path) -> socket.socket:
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(str(job_folder / "tasks"))
    return supervisor


def _launch(job_folder: Path, packed: Manifest, disks: list[int]) -> str:
    """Returns the domain's XML. prolog-epilog/sealed/launch.c is the other end."""
    with suppress(OSError), _connect(job_folder) as supervisor, supervisor.makefile() as answer:
        request = bytes.fromhex(packed.digest()) + bytes([packed.disk_scratch is True])
        socket.send_fds(supervisor, [request], disks)
        if domain_xml := answer.read():
            return domain_xml
    raise _supervisor_failure(job_folder)


def _await_port(job_folder: Path) -> tuple[socket.socket, list[object]]:
    """The guest's port, and where the other nodes' tunnels end."""
    with suppress(OSError), _connect(job_folder) as supervisor, supervisor.makefile() as peers:
        if ports := socket.recv_fds(supervisor, 1, 1)[1]:
            rows = [line.split() for line in peers]
            return socket.socket(fileno=ports[0]), [(row[2], int(row[3])) for row in rows]
    raise _supervisor_failure(job_folder)


def _emulated_processor(folder: Path, domain_xml: str) -> Reporter:
    from slurm_tee_seal.snp import authority

    return authority.Authority(folder, authority.launch_of(domain_xml)).report


def _results_folder() -> Path:
    """Beside Slurm's output, and named like it."""
    env = os.environ
    array = "SLURM_ARRAY_TASK_ID" in env
    job = (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if array
        else env["SLURM_JOB_ID"]
    )
    restart = f".{env['SLURM_RESTART_COUNT']}" if env.get("SLURM_RESTART_COUNT", "0") != "0" else ""
    return Path(f"slurm-{job}{restart}.sealed").absolute()


def _beat(own: Path) -> None:
    """Slurm does not know a later node's carrier, and so never notices its death."""
    while True:
        with suppress(OSError):
            os.utime(own)
        time.sleep(BEAT_SECONDS)


def _watch_beats(results: Path, nodes: int, lost: set[Path]) -> None:
    """Stops the job once a node's folder no longer changes, and adds that folder to `lost`.

    It counts its own looks and reads no clock, so a suspended job or unequal clocks do no harm.
    """
    folders = [manifest.node_folder(results, rank, nodes) for rank in range(1, nodes)]
    stamps: dict[Path, int] = {}
    silent: Counter[Path] = Counter()
    while folders := [f for f in folders if f not in lost and not os.path.exists(f / ENDED)]:
        for folder in folders:
            silent[folder] += 1
            with suppress(OSError):
                if (stamp := folder.stat().st_mtime_ns) != stamps.get(folder):
                    stamps[folder], silent[folder] = stamp, 0
            if silent[folder] >= SILENT_BEATS:
                lost.add(folder)
                with suppress(OSError):
                    (results / STOP).touch()
        time.sleep(BEAT_SECONDS)


def _pass_on_stop(carrier: Carrier, stop: Path | None) -> None:
    # Python's sigtimedwait makes up a signal if a suspension outlasts its timeout.
    while signal.sigpending().isdisjoint(STOP_SIGNALS) and not (stop and stop.exists()):
        time.sleep(POLL_SECONDS)
    carrier.send(Message.STOP)


def _run_guest(
    job_folder: Path,
    bundle: Path,
    packed: Manifest,
    own: Path,
    test_authority: Path,
    lost: set[Path],
) -> str:
    env, several = os.environ, packed.nodes > 1
    task, rank = _task_index(packed), int(env.get("SLURM_NODEID", "0"))
    with ExitStack() as stack:
        domain_xml = _launch(job_folder, packed, _open_disks(bundle, packed, stack))
    emulated = env.get("SLURM_TEE_PROTECTION") == "emulated"
    reporter = _emulated_processor(test_authority, domain_xml) if emulated else None
    port, endpoints = _await_port(job_folder)
    endpoints.insert(rank, None)
    start = {"manifest": packed.text(), "task": task, "rank": rank, "endpoints": endpoints}
    carrier = Carrier(port, start | {"label": _results_folder().name}, packed.broker, reporter)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    stop = own.parent / STOP if several else None
    threading.Thread(target=_pass_on_stop, args=[carrier, stop], daemon=True).start()
    if rank > 0:
        threading.Thread(target=_beat, args=[own], daemon=True).start()
    elif several:
        watched = own.parent, packed.nodes, lost
        threading.Thread(target=_watch_beats, args=watched, daemon=True).start()
    return printable(carrier.serve(own))


def _tell_others(own: Path, ending: str) -> None:
    (own / ".ended").write_text(ending)
    (own / ".ended").rename(own / ENDED)
    if ending != "completed":
        (own.parent / STOP).touch()


def _await_others(results: Path, nodes: int, lost: set[Path]) -> str:
    """The job ends with the first node's task, so that waits. Returns what went wrong, if any."""
    endings = {}
    for rank in range(nodes):
        folder = manifest.node_folder(results, rank, nodes)
        while not (ended := (folder / ENDED).exists()) and folder not in lost:
            time.sleep(POLL_SECONDS)
        endings[folder.name] = printable((folder / ENDED).read_bytes()) if ended else LOST
    return "; ".join(f"{node}: {text}" for node, text in endings.items() if text != "completed")


def _carry(job_folder: Path, bundle: Path, test_authority: Path, *, is_task: bool) -> int:
    env = os.environ
    require(env.get("SLURM_PROCID", "0") == "0", "a sealed job has one task; use sbatch, and -c")
    packed = manifest.load(bundle)
    nodes = packed.nodes
    require(
        env.get("SLURM_JOB_NUM_NODES", "1") == str(nodes),
        f"the bundle was packed for --nodes={nodes}; submit it with that",
    )
    results = _results_folder()
    own = manifest.node_folder(results, int(env.get("SLURM_NODEID", "0")), nodes)
    own.mkdir(parents=True)
    lost: set[Path] = set()
    try:
        outcome = _run_guest(job_folder, bundle, packed, own, test_authority, lost)
    except (SealError, OSError) as error:
        with suppress(OSError):
            (own / RESULTS).unlink(missing_ok=True)
            if nodes > 1:
                _tell_others(own, str(error))
            own.rmdir()
        raise
    if nodes > 1:
        _tell_others(own, outcome)
        if not is_task:
            return 0
        faults = _await_others(results, nodes, lost)
        outcome = f"did not complete ({faults})" if faults else outcome
    print(f"tee: the sealed job {outcome}; see {results}", file=sys.stderr)
    return 0 if outcome == "completed" else 1


def _enter_job(squeue: str) -> None:
    """Takes on the working folder and the array index that Slurm would give a task."""
    job = os.environ["SLURM_JOB_ID"]
    argv = [squeue, "--noheader", f"--jobs={job}", "--format=%A %F %K %Z"]
    lines = subprocess.run(argv, stdout=subprocess.PIPE).stdout.splitlines()
    # An array's id also selects its other tasks.
    rows = [row for line in lines if (row := os.fsdecode(line).split(" ", 3))[0] == job]
    require(rows, "squeue did not give the job's working folder")
    _, array, index, folder = rows[0]
    os.chdir(folder)
    if index.isdecimal():
        os.environ |= {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index}


def main(test_authority: Path) -> int:
    """The arguments are the job's folder, the step, the bundle, and a command that never runs.

    From the supervisor, the step is `node`, and the command is squeue.
    """
    job_folder, step, bundle, command = sys.argv[1:5]
    try:
        if step == "node":
            _enter_job(command)
        return _carry(Path(job_folder), Path(bundle), test_authority, is_task=step != "node")
    except (SealError, OSError) as error:
        print(f"tee: {error}", file=sys.stderr)
        return 1
