"""What a guest costs, each figure beside its baseline. docs/performance.md has the method.

Run it as benchmarks/run overhead [--rounds N] [PART...].
"""

import fcntl
import os
import re
import statistics
import time
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL

from harness import Lab
from harness.jobs import Job
from labkit import layout
from node.processes import facts, job_processes, pid_of
from rivals import Shape, booted, shared
from side_by_side import main, show

GUEST = ("--tee=sev", "--mem=512M")
FILE_MIB = 200
SOCKET_BYTES = 256 << 10  # about what the socket of the bare port holds
COLD_WORK = {
    "import numpy, cold": f"{layout.VENV}/bin/python -c 'import numpy'",
    "walk of /usr, two deep": "find /usr -maxdepth 2 -printf %s >/dev/null",
}


def timed(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def appearance(file: Path) -> float:
    """Asking Slurm how the job is doing would compete with it."""
    while not file.exists():
        time.sleep(0.02)
    return file.stat().st_mtime


def shape_of(lab: Lab, job: Job) -> Shape:
    state = f"/proc/{pid_of(lab, job, 'tee-hypervisor')}/root{layout.RUN_DIR}/job-{job.id}/private"
    domain = next(ET.parse(f"{state}/run/qemu/tee.xml").iter("domain"))
    return Shape(
        cpu=next(domain.iter("vcpupin")).attrib["cpuset"],
        memory_mib=int(domain.findtext("memory", "")) // 1024,
        kernel=domain.findtext("os/kernel", ""),
        cmdline=domain.findtext("os/cmdline", ""),
        firmware=domain.findtext("os/loader", ""),
        kvm=domain.get("type") == "kvm",
    )


def launch(lab: Lab, then: str = "") -> tuple[float, Shape, Path]:
    """From the supervisor's start to the script's first command."""
    job = lab.submit(f"#!/bin/sh\n: >first\n(:\n{then})\n: >last; exec sleep 600", *GUEST)
    first = appearance(job.folder / "first")
    appearance(job.folder / "last")
    result = first - facts(lab, job).getint("supervisor", "started_us") / 1e6, shape_of(lab, job)
    job.cancel().wait()
    return *result, job.folder


def with_generic_kernel(lab: Lab) -> AbstractContextManager[None]:
    image = lab.folder("root") / "image"
    lab.output(["stee", "image", "build", "--kernel", shared.generic_kernel(), "--output", image])
    return lab.changed("tee.conf", replace={"[guest]": f"[guest]\nimage = {image}"})


def beside_idle(lab: Lab, rounds: int, name: str, target: str) -> None:
    idle = booted.Idle(lab, launch(lab)[1])
    runs = [(launch(lab)[0], idle.time(idle.libvirt), idle.time(idle.bare)) for _ in range(rounds)]
    show(name, "do-nothing guest, libvirt", [(run[0], run[1]) for run in runs], target)
    show(name, "do-nothing guest, QEMU", [(run[0], run[2]) for run in runs])


def idle(lab: Lab, rounds: int) -> None:
    beside_idle(lab, rounds, "launch", "<= 1.25x")


def ovmf(lab: Lab, rounds: int) -> None:
    with lab.changed("tee.conf", replace={"firmware = default": ""}):
        beside_idle(lab, rounds, "launch under OVMF", "<= 1.15x")


def debian(lab: Lab, rounds: int) -> None:
    rival = booted.Debian(lab, launch(lab)[1])
    pairs = [(launch(lab)[0], rival.time(rival.libvirt)) for _ in range(rounds)]
    show("launch", "Debian with systemd", pairs, ">= 5x faster")


def virtme(lab: Lab, rounds: int) -> None:
    work = "".join(f"date +%s.%N >>times; {line} || exit\n" for line in [*COLD_WORK.values(), ":"])

    def spans(first: float, folder: Path) -> list[float]:
        times = [float(line) for line in (folder / "times").read_text().split()]
        assert len(times) == len(COLD_WORK) + 1, f"the work failed in {folder}"
        return [first, *(end - start for start, end in pairwise(times))]

    def ours() -> list[float]:
        seconds, _, folder = launch(lab, work)
        return spans(seconds, folder)

    def theirs() -> list[float]:
        script = lab.folder() / "script"
        script.write_text(f"#!/bin/sh\ncd {script.parent}; : >first\n{work}")
        script.chmod(0o755)
        start = time.time()
        rival.run(script)
        return spans((script.parent / "first").stat().st_mtime - start, script.parent)

    with with_generic_kernel(lab):
        rival = shared.Virtme(lab, launch(lab)[1])
        theirs()
        runs = [list(zip(ours(), theirs(), strict=True)) for _ in range(rounds)]
    for at, name in enumerate(["launch, generic kernel", *COLD_WORK]):
        show(name, "virtme-ng", [run[at] for run in runs], f">= {2 if at else 3}x faster")


@contextmanager
def batch_shell(lab: Lab, *options: str) -> Iterator[tuple[shared.Shell, Job]]:
    """A batch job whose stdio is pipes to us, so that nothing of srun's lies between."""
    folder, streams = lab.folder(), ("input", "error", "output")
    lab.run(["mkfifo", *streams], cwd=folder, check=True)
    job = lab.submit("exec bash", *options, *(f"--{name}={name}" for name in streams), cwd=folder)
    with ExitStack() as stack:
        ends = [os.open(folder / name, os.O_RDWR) for name in streams]
        fcntl.fcntl(ends[-1], fcntl.F_SETPIPE_SZ, SOCKET_BYTES)
        modes = zip(ends, ("wb", "rb", "rb"), strict=True)
        yield shared.Shell(*(stack.enter_context(open(*each)) for each in modes)), job
        job.cancel().wait()


def supervisor_mib(lab: Lab, job: Job) -> float:
    parts = job_processes(lab, job)
    pids = [pid for name in parts for pid in parts[name] if re.match("tee-|supervisor|coll", name)]
    sizes = [Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1] for pid in pids]
    return sum(int(size.split()[0]) for size in sizes) / 1024


def transfers(lab: Lab, rounds: int) -> None:
    folder = lab.folder()
    write = f"dd if=/dev/zero bs=1M count={FILE_MIB} status=none"
    read = "dd of=/dev/null bs=1M status=none"
    forget = "dd if=/tmp/f iflag=nocache count=0 status=none"
    # What to do first, what to time, the baseline, and the target.
    work = {
        "large write": (f"rm -f {folder}/f", f"{write} of={folder}/f", "9p", 0.9),
        "large read": (
            f"cp --reflink=never {folder}/f {folder}/g",
            f"{read} if={folder}/g",
            "9p",
            0.9,
        ),
        "scratch write": ("", f"{write} of=/tmp/f conv=fsync", "dm-crypt", 0.9),
        "scratch read": ("", f"{forget}; {read} if=/tmp/f", "dm-crypt", 0.9),
        "stdout": ("", write, "virtio-serial", 0.6),
    }
    disks = lab.changed("slurm.conf", replace={"RealMemory=8192": "RealMemory=8192 TmpDisk=9999"})
    with disks, with_generic_kernel(lab), batch_shell(lab, *GUEST, "--tmp=512M") as (ours, job):
        theirs, qemu = shared.start_bare(lab, shape_of(lab, job), 512)
        for name, (prepare, command, baseline, target) in work.items():
            rates = []
            for shell in [ours, theirs] * rounds:
                lab.run(["sh", "-c", f"rm -f {folder}/g; {prepare}"], check=True)
                rates.append(FILE_MIB / shell.time(command, (FILE_MIB << 20) * (name == "stdout")))
            pairs = list(zip(rates[::2], rates[1::2], strict=True))
            show(name, f"bare {baseline}", pairs, f">= {target}x", "MiB/s")
        # What the bare guest takes for the links of our two longer chains.
        for name, command, data in [
            ("virtio-serial, inward", f"{read} iflag=fullblock count={FILE_MIB} <&3", FILE_MIB),
            ("a pipe", f"{write} | {read}", 0),
        ]:
            seconds = min(theirs.time(command, data=bytes(data << 20)) for _ in range(rounds))
            print(f"{'  bare ' + name:30}{FILE_MIB / seconds:5.0f} MiB/s")
        print(f"{'supervisor memory, after that':30}{supervisor_mib(lab, job):7.1f} MiB  <= 40 MiB")
        qemu.kill()


def steps(lab: Lab, rounds: int) -> None:
    with batch_shell(lab, *GUEST) as (ours, guest), batch_shell(lab) as (theirs, native):

        def from_outside(job: Job) -> float:
            argv = ["srun", f"--jobid={job.id}", "true"]
            return timed(lambda: lab.run(argv, check=True))

        pairs = [(ours.time("srun true"), theirs.time("srun true")) for _ in range(rounds * 4)]
        show("srun true, in the script", "native", pairs, "<= 1.5x")
        pairs = [(ours.time("/bin/true"), theirs.time("/bin/true")) for _ in range(rounds * 4)]
        show("  any program's start", "native", pairs)
        # QEMU translates a program anew for each address that it is loaded at.
        loop = "sh -c 'for n in $(seq 50); do /bin/true; done'"
        pairs = [
            (ours.time(f"setarch -R {loop}") / 50, ours.time(loop) / 50) for _ in range(rounds)
        ]
        show("  at fixed addresses", "at random ones", pairs)
        pairs = [(from_outside(guest), from_outside(native)) for _ in range(rounds * 4)]
        show("srun true, from outside", "native", pairs, "<= 1.5x")


def ending(lab: Lab, rounds: int) -> None:
    def seconds(*options: str) -> float:
        job = lab.submit("#!/bin/sh\n: >last", *options)
        last = appearance(job.folder / "last")
        while not job.ended():
            pass
        return time.time() - last

    pairs = [(seconds(*GUEST), seconds()) for _ in range(rounds)]
    show("last exit to resources free", "native", pairs, "<= 0.5 s more")


def plain(lab: Lab, rounds: int) -> None:
    def seconds() -> float:
        times = []
        for _ in range(7):
            times.append(timed(lambda: lab.run(["srun", "true"], check=True)))
            while lab.queue():
                pass
        return statistics.median(times)

    def without_us() -> float:
        ours = {"JobSubmitPlugins=lua": "", "\nProlog=": "\n#"}
        with lab.changed("plugstack.conf", text=""), lab.changed("slurm.conf", replace=ours):
            return seconds()

    pairs = [(seconds(), without_us()) for _ in range(rounds)]
    show("a job that uses no TEE", "without slurm-tee", pairs, "<= 0.025 s more")


def growth(lab: Lab, rounds: int) -> None:
    """Ten times the input, beside the input."""

    def job(*options: str, env: dict[str, str] | None = None, copies: int = 1) -> float:
        argv, start = ["srun", *GUEST, *options, "true"], time.monotonic()
        runs = [lab.popen(argv, env=env, stderr=DEVNULL) for _ in range(copies)]
        assert not sum(run.wait() for run in runs), f"{argv} failed"
        return time.monotonic() - start

    def variables(count: int) -> dict[str, str]:
        return {f"LARGE{n}": "x" * 1000 for n in range(count)}

    sizes: dict[str, Callable[[int], float]] = {
        "tasks: 40": lambda n: job("srun", "--overlap", "--overcommit", f"-n{4 * n}"),
        "environment: 1 MB": lambda n: job(env=variables(100 * n)),
        "guest memory: 7 GiB": lambda n: job(f"--mem={700 * n}M"),
        "guests on a node: 10": lambda n: job(
            "--oversubscribe", "--nodelist=sev1", "--mem=200M", copies=n
        ),
    }
    sharing = {"Nodes=sev[1-2]": "Nodes=sev[1-2] OverSubscribe=YES:10"}
    with lab.changed("slurm.conf", replace=sharing):
        for name, run in sizes.items():
            show(name, "a tenth of that", [(run(10), run(1)) for _ in range(max(1, rounds // 2))])


if __name__ == "__main__":
    main(__doc__, [idle, ovmf, debian, virtme, transfers, steps, ending, plain, growth])
