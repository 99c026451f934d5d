import json
import math
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import wait_for
from prediction import known
from slurm_tee.model.predictor import error
from slurm_tee.profiler import footprint, marks
from slurm_tee.profiler.footprint import Reading
from slurm_tee.profiler.processes import Proc

MARKING = marks.Marking(150e-9, 0.4)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return known.build(tmp_path_factory.mktemp("pages"))


def follow(reading_after, sizes, resident):
    curve, seconds = [Reading(0, 0)], 0
    while step := footprint.next_step(curve, sizes, resident):
        seconds += step
        curve.append(Reading(seconds, reading_after(seconds)))
    return curve


@given(st.floats(1.5, 40), st.floats(2e-8, 3e-7), st.floats(5e-8, 3e-7))
def test_the_cost_of_marking_is_taken_out_of_random_access(excess, access, mark):
    size = 20_000
    every = round(size * excess)

    def reading_after(seconds):
        low, high = 0, every
        while high - low > 1:
            middle = (low + high) // 2
            took = mark * middle - access * every * math.log1p(-middle / every)
            low, high = (middle, high) if took <= seconds else (low, middle)
        return low

    rate = footprint.loads_per_second(follow(reading_after, [size], every), size, MARKING)
    assert error(rate, (1 - size / every) / access) < 1.3


@given(st.floats(2e-7, 5e-6), st.floats(5e-8, 8e-7))
def test_the_machines_own_cost_of_marking_is_taken_out_of_a_sweep(gap, mark):
    marking, every = marks.Marking(mark, 2e-7 / (2e-7 + mark)), 200_000
    curve = follow(lambda seconds: min(every, round(seconds / (gap + mark))), [20_000], every)
    assert footprint.loads_per_second(curve, 20_000, marking) == pytest.approx(1 / gap, rel=0.02)


def test_only_the_stream_beside_a_hot_set_loads_pages():
    curve = follow(
        lambda seconds: min(17_000, round(seconds / 2e-7)) + round(seconds * 1e4), [20_000], 10**6
    )
    assert footprint.loads_per_second(curve, 20_000, MARKING) == pytest.approx(1e4, rel=0.1)


def test_sweeps_that_end_unevenly_are_not_taken_for_random_access():
    curve = [Reading(0, 0)]
    for pages, gap in (
        (20_000, 4),
        (40_000, 4),
        (58_000, 4),
        (60_000, 20),
        (64_000, 9),
        (65_000, 50),
    ):
        curve.append(Reading(curve[-1].seconds + (pages - curve[-1].pages) * gap * 1e-7, pages))
    assert footprint.loads_per_second(curve, 16_000, MARKING) < 2 / 4e-7


def test_the_readers_of_proc_take_a_tree(tmp_path):
    for pid, state, children in ((1, "S", "2"), (2, "R", "")):
        task = tmp_path / f"{pid}/task/{pid}"
        task.mkdir(parents=True)
        (task / "stat").write_text(f"{pid} (odd) R name) {state} 0")
        (task / "children").write_text(children)
    (tmp_path / "2/smaps_rollup").write_text("Rss: 80 kB\nReferenced:   40 kB\n")
    proc = Proc(str(tmp_path))
    assert proc.descendants(1) == [2]
    assert [proc.running_threads(pid) for pid in (1, 2, 3)] == [[], [2], []]
    assert [proc.referenced_pages(pid) for pid in (2, 3)] == [10, None]


@pytest.mark.parametrize("name", known.PROGRAMS)
def test_page_loads_are_near_the_true_count(stee_argv, pages, name):
    program = known.PROGRAMS[name]
    true = known.true_loads(pages, program)
    command = ["--overhead=100", "--", *known.argv(pages, "run", program)]
    # A sample can be unlucky on a busy machine; an estimator that is wrong is so every time.
    errors = (error(known.loads(known.profile(stee_argv, *command)), true) for _ in range(3))
    assert any(each < 1.8 for each in errors)


def test_watching_a_whole_sweep_counts_it_closely(stee_argv, pages):
    program = ("stream", 256, 500_000, 1)
    true, command = known.true_loads(pages, program), known.argv(pages, "run", program)
    counts = (known.loads(known.profile(stee_argv, "--overhead=all", *command)) for _ in range(3))
    assert any(error(count, true) < 1.2 for count in counts)


def test_memory_that_is_seldom_used_loads_few_pages(stee_argv, pages):
    measured = known.profile(stee_argv, *known.argv(pages, "run", ("hot", 256, 10**8, 1)))
    assert measured["peak_memory_bytes"] >= 256 << 20
    assert known.loads(measured) < 10**6


def test_all_processes_count_and_each_epc_has_its_own_figure(stee_argv, pages):
    one = shlex.join(known.argv(pages, "run", ("stream", 50, 10**6, 1)))
    # Each would fit alone. The first is orphaned, and ends the pipe when it is done.
    script = f"{{ ({one} &); {one}; }} | cat"
    measured = known.profile(stee_argv, "--epc=1G", "--", "sh", "-c", script)
    assert 100 << 20 <= measured["peak_memory_bytes"] < 130 << 20
    assert known.loads(measured) > 200_000
    assert known.loads(measured, 1024) == 0
    small, large = (p for p in measured["predictions"] if p["protection"] == "sgx")
    assert small["slowdown"] > large["slowdown"]


def in_private_mounts(mount, stee_argv):
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'{mount} /sys/kernel/tracing && exec "$@"',
        "-",
        *stee_argv,
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting tracefs needs root")
def test_syscalls_of_all_processes_are_counted_with_privilege(stee_argv):
    if "tracefs" not in Path("/proc/filesystems").read_text():
        pytest.skip("this kernel has no tracefs")
    copy = "dd if=/dev/zero of=/dev/null bs=1 count=25000 status=none"
    argv = in_private_mounts("mount -t tracefs none", stee_argv)
    assert 100_000 <= known.profile(argv, "sh", "-c", f"{copy}; {copy}")["syscalls"] < 101_000


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding tracefs needs root")
def test_syscalls_that_cannot_be_counted_are_null(stee_argv):
    measured = known.profile(in_private_mounts("mount -t tmpfs none", stee_argv), "true")
    assert measured["syscalls"] is None
    assert "--tee-profile" in measured["notes"][0]


def test_input_output_and_status_pass_through(stee_argv):
    argv = [*stee_argv, "profile", "--json", "--", "sh", "-c", "cat; exit 3"]
    done = subprocess.run(argv, input="text", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "text")
    assert json.loads(done.stdout)["predictions"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "/no/such"], "cannot run /no/such"),
        ([], "name a command"),
        (["--epc=-1", "true"], "epc is"),
        (["--overhead=0", "true"], "overhead is"),
        (["--watch=/no/such"], "not a cgroup"),
    ],
)
def test_a_bad_call_names_its_fault(stee_argv, arguments, cause):
    done = subprocess.run([*stee_argv, "profile", *arguments], capture_output=True, text=True)
    assert done.returncode == 1 and cause in done.stderr


_BUSY = """
import os, signal, sys
memory, seen = bytearray(100 << 20), []
for number in (signal.SIGRTMIN, signal.SIGCONT):
    signal.signal(number, lambda number, _: seen.append(number))
print(os.getpid(), flush=True)
sent = 0
while not os.path.exists(sys.argv[1]) and sent < int(sys.argv[2]):
    memory[::4096] = bytes(len(memory) // 4096)
    for _ in range(20):
        signal.raise_signal(signal.SIGRTMIN)
    sent += 20
print(seen == [signal.SIGRTMIN] * sent, flush=True)
"""


def busy(stee_argv, stop_file, signals):
    command = [sys.executable, "-c", _BUSY, stop_file, str(signals)]
    argv = [*stee_argv, "profile", "--epc=32", "--overhead=100", *command]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)


def test_the_command_loses_no_signal_and_gains_none(stee_argv, tmp_path):
    with busy(stee_argv, tmp_path / "stop", 20_000) as profiler:
        assert profiler.stdout.read().splitlines()[1] == "True"


def test_the_command_goes_on_if_the_profiler_is_killed_while_holding_it(stee_argv, tmp_path):
    with busy(stee_argv, tmp_path / "stop", 10**9) as profiler:
        status = Path(f"/proc/{int(profiler.stdout.readline())}/status")

        def caught_holding():
            profiler.send_signal(signal.SIGCONT)
            if "tracing stop" in status.read_text():
                profiler.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, profiler.pid, os.WSTOPPED)
                return "tracing stop" in status.read_text()

        try:
            wait_for(caught_holding, "a pause")
        finally:
            profiler.kill()
            (tmp_path / "stop").touch()
        assert profiler.stdout.readline() == "True\n"


def test_a_request_to_end_reaches_the_command(stee_argv, tmp_path):
    with busy(stee_argv, tmp_path / "stop", 10**9) as profiler:
        profiler.stdout.readline()
        profiler.terminate()
        try:
            wait_for(profiler.poll, "the end")
        finally:
            (tmp_path / "stop").touch()
        assert profiler.returncode == 128 + signal.SIGTERM


def test_watching_a_cgroup_gives_the_collector_its_key_file(stee_argv, pages, tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/cgroup.procs").write_text("")
    argv = [*stee_argv, "profile", f"--watch={tmp_path}/job", "--epc=64"]
    with subprocess.Popen(known.argv(pages, "run", ("stream", 128, 10**12, 1))) as job:
        (tmp_path / "job/step/cgroup.procs").write_text(f"{job.pid}\n")
        status = Path(f"/proc/{job.pid}/status")
        try:
            with subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            ) as watcher:
                # Each pause is one voluntary switch of the working thread.
                def pauses():
                    texts = [file.read_text() for file in status.parent.glob("task/*/status")]
                    return sum(
                        int(text.split("\nvoluntary_ctxt_switches:")[1].split()[0])
                        for text in texts
                    )

                wait_for(lambda: pauses() > 100, "several curves")
                lines = watcher.communicate()[0].splitlines()
        finally:
            job.kill()
    assert lines[0::2] == ["[profile]", "[page_loads]"]
    assert float(lines[1].removeprefix("overhead_seconds=")) > 0
    assert int(lines[3].removeprefix(f"{64 << 20}=")) > 10_000
