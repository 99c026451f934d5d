"""A job on several nodes: its link, and its start. docs/mpi.md has the method.

Run it as benchmarks/run nodes [--rounds N] [PART...].
"""

import os
import shutil
import statistics
import subprocess
from pathlib import Path

from harness import Lab
from labkit.layout import ADDRESS, CACHE
from mpi import test_meeting
from node.processes import job_processes
from parity.compare import GUEST, hold, step_argv
from side_by_side import main, show

PORT = "5301"
CIPHERS = {"AES-256-GCM": 1194, "CHACHA20-POLY1305": 1195}
CERTIFICATE = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=link \
    -keyout key -out cert 2>/dev/null
openssl x509 -in cert -noout -fingerprint -sha256 | cut -d= -f2"""


def openvpn(cipher: str, fingerprint: str, side: int) -> list[str]:
    port = CIPHERS[cipher]
    ends = [f"10.{port % 256}.0.{1 + (side + other) % 2}" for other in (0, 1)]
    role = [["--tls-server", "--dh", "none"], ["--tls-client", "--nobind", "--remote", ADDRESS]]
    argv = ["/usr/sbin/openvpn", "--dev", "tun", "--ifconfig", *ends, *role[side]]
    argv += ["--lport" if side == 0 else "--rport", str(port), "--data-ciphers", cipher]
    return [*argv, "--cert", "cert", "--key", "key", "--peer-fingerprint", fingerprint]


def link(lab: Lab, rounds: int) -> None:
    """The job is root's, since OpenVPN needs that. Each guest has one CPU."""
    folder = lab.folder("root")
    shutil.copy(Path(__file__).with_name("link.c"), folder)
    lab.output(["gcc", "-std=gnu23", "-O2", "-o", "link", "link.c"], cwd=folder)
    fingerprint = lab.output(["sh", "-c", CERTIFICATE], cwd=folder).strip()
    kernel = max((CACHE / "kernel").glob("*.deb"))
    lab.output(
        ["stee", "image", "build", "--kernel", kernel, "--module=tun", "--output=image"], cwd=folder
    )
    ports = ",".join(map(str, [PORT, *CIPHERS.values()]))
    with lab.changed("tee.conf", replace={"[guest]": f"[guest]\nimage = {folder}/image"}):
        # The lab's nodes share the machine's CPUs, so this keeps the guests off each other's.
        placeholder = lab.submit("sleep 3000", "--partition=sev", "--nodelist=sev2")
        while placeholder.state != "RUNNING":
            pass
        job = hold(lab, *GUEST, "-N2", f"--tee-ports={ports}", user="root")
    placeholder.cancel().wait()

    def on(side: int, *argv: str) -> subprocess.Popen[str]:
        step = step_argv(job, "-N1", f"--nodelist=sev{side + 1}", "--unbuffered", *argv)
        return lab.popen(
            step,
            root=True,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    on(0, "./link", PORT)
    routes = {"ours": "sev1", "no encryption": ADDRESS}
    for cipher, port in CIPHERS.items():
        for end in [on(side, *openvpn(cipher, fingerprint, side)) for side in (0, 1)]:
            next(line for line in end.stdout or () if "Sequence Completed" in line)
        routes[f"OpenVPN, {cipher}"] = f"10.{port % 256}.0.1"
    runs = [
        {name: on(1, "./link", PORT, to).communicate()[0].split() for name, to in routes.items()}
        for _ in range(rounds)
    ]
    for at, figure, unit, target in (
        (1, "bandwidth", "MiB/s", ">= 2x"),
        (0, "round trip", "ms", "<= 1x"),
    ):
        for name in [*routes][1:]:
            pairs = [(float(run["ours"][at]), float(run[name][at])) for run in runs]
            show(figure, name, pairs, target * name.startswith("OpenVPN"), unit)
    job.cancel().wait()


def start(lab: Lab, rounds: int) -> None:
    def cpu_seconds(nodes: int) -> float:
        job = hold(lab, *GUEST, f"--nodes={nodes}")
        pids = [pid for pids in job_processes(lab, job).values() for pid in pids]
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
        job.cancel().wait()
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

    cpu_seconds(1)
    pairs = [(cpu_seconds(2), cpu_seconds(1)) for _ in range(rounds)]
    show("CPU time to start two nodes", "one node", pairs, "<= 2.2x")


def simulation(lab: Lab, rounds: int) -> None:
    program = test_meeting.build(lab)
    for nodes in 2, 4, 16, 64, 256:
        argv = [program, f"job of {nodes}", str(nodes), "0", str(nodes - 1)]
        runs = [lab.run(argv, check=True).stdout.split() for _ in range(rounds)]
        seconds = statistics.median(float(run[0]) for run in runs)
        print(f"{nodes:4} simulated nodes meet in {seconds:.3f} s; each gets {runs[0][1]} bytes")


if __name__ == "__main__":
    main(__doc__, [link, start, simulation])
