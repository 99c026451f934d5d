"""How fast the service takes observations, and how a report's time grows with the store.

Run it with benchmarks/run reports.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from service import rig as rigs
from service.samples import SEV, observation, sample
from slurm_tee.service.client import Client
from slurm_tee.store import Store

BURST = 10_000


def seconds(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def connect(rig):
    settings = {"url": f"http://127.0.0.1:{rig.port}", "user": "root"}
    return contextlib.closing(Client(settings | {"munge_socket": rig.munge_socket}))


def intake(rig):
    def rate(total, size):
        bodies = [json.dumps([sample(n, SEV) for n in range(size)]) for _ in range(total // size)]
        with connect(rig) as client:
            post = client.request
            return total / sum(
                seconds(post, "POST", "/v1/observations", b.encode()) for b in bodies
            )

    service = rig.serve()
    print(f"  one a request (baseline)      {rate(300, 1):8,.0f} observations/s")
    before = cpu_seconds(service)
    print(f"  250 a request                 {rate(BURST, 250):8,.0f} observations/s")
    print(f"    by the service's CPU time   {BURST / (cpu_seconds(service) - before):8,.0f}")
    rig.add_to_spool(sample(n, SEV) for n in range(BURST))
    elapsed = seconds(lambda: rig.stee("forward", "--once").check_returncode())
    print(f"  spool to store, whole process {BURST / elapsed:8,.0f} observations/s")


def fill(database, jobs):
    one = observation(0, SEV)

    def numbered(n):
        job = one.job.model_copy(update={"id": n})
        return one.model_copy(update={"id": f"{n:08x}{one.id[8:]}", "job": job})

    with contextlib.closing(Store(database)) as store:
        for start in range(0, jobs, 1000):
            store.add([numbered(n) for n in range(start, min(start + 1000, jobs))])


def reports(small, large, jobs):
    """Takes turns between the two stores, so that both meet the same load."""
    sizes = {small: 1000, large: jobs}
    for rig, size in sizes.items():
        fill(rig.database, size)
    if "://" not in large.database:
        print(f"  the store takes {os.path.getsize(large.database) / jobs:,.0f} bytes a job")
    for rig in sizes:
        rig.serve()

    def over_http(rig, job):
        with connect(rig) as client:
            client.request("GET", f"/v1/jobs/{job}/report")

    def by_command(rig, job):
        rig.stee("report", str(job)).check_returncode()

    choose = random.Random(1).randrange
    for name, ask, rounds in ("over HTTP", over_http, 200), ("stee report", by_command, 20):
        times = [[seconds(ask, r, choose(n)) for r, n in sizes.items()] for _ in range(rounds)]
        few, many = (statistics.median(column) * 1000 for column in zip(*times, strict=True))
        print(f"  {name:12} {few:6.1f} ms of 1,000, {many:6.1f} ms of {jobs:,}: {many / few:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="in the larger store")
    parser.add_argument("--mariadb", action="store_true", help="in place of SQLite")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        socket = stack.enter_context(rigs.munged())
        new_database = stack.enter_context(rigs.mariadb()) if args.mariadb else None

        def new_rig():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            rig = stack.enter_context(rigs.Rig(folder, socket))
            rig.database = new_database() if new_database else rig.database
            return rig

        print("Intake")
        with new_rig() as rig:
            intake(rig)
        print("A report, median")
        reports(new_rig(), new_rig(), args.jobs)
    print(f"Load: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
