"""The predictor's speed, how fast it learns, and how close the profiler comes to known counts.

Run it with: benchmarks/run slowdown [PART...]
`stee model evaluate` gives the error on the published runs.
"""

import argparse
import contextlib
import json
import random
import selectors
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from labkit.sandbox import wait_for
from prediction import known, simulated
from service import rig as rigs
from service.samples import measured
from side_by_side import timed
from slurm_tee.model.predictor import error
from slurm_tee.store import Store

QUESTION = {"protection": "sgx", "mem": 4096, "epc": 94, "native_time": 600, "syscalls": 1e6}
BASELINE = """
import sys
import numpy, pydantic, uvicorn
from fastapi import FastAPI
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

rows = numpy.random.default_rng(1).random((14, 4))
pipeline = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(rows[:, :3], rows[:, 3])
app = FastAPI()

class Question(pydantic.BaseModel):
    mem: float
    native_time: float
    syscalls: float

def threaded(q: Question):
    return {"slowdown": float(pipeline.predict([[q.mem, q.native_time, q.syscalls]])[0])}

async def inline(q: Question):
    return threaded(q)

app.post("/threaded")(threaded)
app.post("/inline")(inline)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
"""


def requests_a_second(port, target, question, seconds=1.0, connections=8):
    body = json.dumps(question)
    request = (
        f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(connections):
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(peer, selectors.EVENT_READ, stack.enter_context(peer.makefile("rb")))
            peer.sendall(request)
        done, start = 0, time.perf_counter()
        while selector.get_map():
            for key, _ in selector.select():
                head = b"".join(iter(key.data.readline, b"\r\n"))
                assert head.startswith(b"HTTP/1.1 200"), head
                key.data.read(int(head.partition(b"content-length:")[2].split()[0]))
                done += 1
                if time.perf_counter() < start + seconds:
                    key.fileobj.sendall(request)
                else:
                    selector.unregister(key.fileobj)
        return done / (time.perf_counter() - start)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http(rig, _):
    """Predictions a second over HTTP: 8 connections, median of 5 turns (target: 2x)"""
    rig.serve()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rig.enter_context(rigs.running([sys.executable, "-c", BASELINE, str(port)]))
    wait_for(lambda: listening(port), "the baseline")
    routes = {
        "FastAPI and a pipeline, def": (port, "/threaded", QUESTION, 1),
        "FastAPI and a pipeline, async def": (port, "/inline", QUESTION, 1),
        "/v1/predict": (rig.port, "/v1/predict", QUESTION, 1),
        "/v1/predict/batch, 1,000 each": (rig.port, "/v1/predict/batch", [QUESTION] * 1000, 1000),
    }
    turns = [[r[3] * requests_a_second(*r[:3]) for r in routes.values()] for _ in range(5)]
    rates = [statistics.median(column) for column in zip(*turns, strict=True)]
    for name, rate in zip(routes, rates, strict=True):
        print(f"  {name:36}{rate:8,.0f}  {rate / max(rates[:2]):5.1f}x")


def command(rig, _):
    """A whole process, median of 10 turns (target: 3x)"""
    theirs = [sys.executable, "-c", "import sklearn.linear_model"]
    ours = [*rig.argv, "predict", "--protection=sgx", "--mem=4G"]
    turns = [(timed(*theirs)[0], timed(*ours)[0]) for _ in range(10)]
    slow, fast = (statistics.median(column) for column in zip(*turns, strict=True))
    print(f"  import sklearn.linear_model {slow * 1000:6.0f} ms")
    print(f"  stee predict                {fast * 1000:6.0f} ms  {slow / fast:.1f}x faster")


def fill(database, count):
    """Ten runs of each workload, from 500 users, with counters: the learner keeps them all."""
    rng = random.Random(1)
    faults, exits = {"epc_faults": measured(10**7, "kprobe")}, {"exits": measured(10**5)}
    kinds = [
        *[(simulated.run(None, 100), 1)] * 2,
        *[(simulated.run(simulated.SNP, 100, guest=exits), 1.5)] * 4,
        *[(simulated.run(simulated.ENCLAVE, 100, enclave=faults), 4)] * 4,
    ]

    def numbered(n):
        one, slowdown = kinds[n % 10]
        name, took = f"w{n // 10}", 100 * slowdown * rng.lognormvariate(0, 0.1)
        job = one.job.model_copy(update={"id": n, "uid": n // 10 % 500, "workload": name})
        clock = one.usage.run_seconds.model_copy(update={"value": took})
        usage = one.usage.model_copy(update={"run_seconds": clock})
        return one.model_copy(update={"id": f"{n:08x}{one.id[8:]}", "job": job, "usage": usage})

    with contextlib.closing(Store(database)) as store:
        for start in range(0, count, 1000):
            store.add([numbered(n) for n in range(start, start + 1000)])


def refit(rig, args):
    """stee model fit, from the store to the model's file (target: 12x, within 1,024 MiB)"""
    results = []
    for count in args.observations // 10, args.observations:
        database, model = (f"{rig.folder}/{count}.{kind}" for kind in ("db", "json"))
        fill(database, count)
        results.append(timed(*rig.argv, "model", "fit", "--database", database, "--output", model))
        assert json.loads(Path(model).read_text())["costs"].keys() == {"sev-snp", "sgx"}
        print(
            "  {:9,} observations {:6.1f} s {:6.1f} s of CPU {:5.0f} MiB".format(
                count, *results[-1]
            )
        )
    small, large = results
    print(f"  {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the CPU")


def learning(*_):
    """Error after three runs with 5% noise, 1,000 simulated sites each (target: 1.15)"""
    for platform, factor in (simulated.SNP, 3), (simulated.ENCLAVE, 3), (simulated.ENCLAVE, 1 / 3):
        trials = [simulated.after_three_runs(platform, factor, seed) for seed in range(1000)]
        errors = sorted(error(p.slowdown, truth) for p, truth, _ in trials)
        covered = statistics.mean(p.low <= fourth <= p.high for p, _, fourth in trials)
        print(
            f"  {platform.protection:8}{factor:4.2f}x the prior: median {errors[500]:.3f}, "
            f"95th percentile {errors[950]:.3f}, worst {errors[-1]:.3f}; "
            f"{sum(e <= 1.15 for e in errors)} on target; next run covered {covered:.0%}"
        )


def profiler(rig, _):
    """stee profile with its defaults, beside an exact count and an unwatched run: 3 turns"""
    pages = known.build(rig.folder)
    for name, program in known.PROGRAMS.items():
        argv, true = known.argv(pages, "run", program), known.true_loads(pages, program)
        turns = [(timed(*argv)[0], known.profile(rig.argv, *argv)) for _ in range(3)]
        ratios = sorted(known.loads(profile) / true for _, profile in turns)
        plain, native, extra = (
            statistics.median(column)
            for column in zip(
                *((t, p["native_seconds"], p["overhead_seconds"]) for t, p in turns), strict=True
            )
        )
        print(
            f"  {name:22}{ratios[0]:.2f} to {ratios[-1]:.2f} of {true:10,} loads; "
            f"{plain:.2f} s unwatched, {native:.2f} s reported, {extra:.2f} s overhead"
        )


def main():
    parts = {part.__name__: part for part in (http, command, learning, profiler, refit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--observations", type=int, default=1_000_000, help="in the larger refit")
    args = parser.parse_args()
    for name in args.parts or parts:
        print(parts[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder, rigs.Rig(Path(folder), "/no/munge") as rig:
            parts[name](rig, args)


if __name__ == "__main__":
    main()
