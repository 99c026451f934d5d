"""Programs whose true page loads are known. The benchmarks use them too."""

import json
import subprocess
from pathlib import Path

EPC_MIB = 64
# Pattern, MiB, accesses for each thread, and threads. Each takes a second or two.
PROGRAMS = {
    "stream": ("stream", 256, 1_500_000, 1),
    "stream in two threads": ("stream", 256, 800_000, 2),
    "random": ("random", 256, 40_000_000, 1),
    "random in two threads": ("random", 160, 25_000_000, 2),
    "pointer chase": ("chase", 256, 6_000_000, 1),
    "skewed": ("skewed", 256, 40_000_000, 1),
    "phases": ("phases", 256, 4_000_000, 1),
}


def build(folder):
    source = Path(__file__).with_name("pages.c")
    flags = ["-std=gnu23", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run(["cc", *flags, source, "-o", folder / "pages"], check=True)
    return folder / "pages"


def argv(pages, action, program):
    return list(map(str, [pages, action, *program, EPC_MIB]))


def true_loads(pages, program):
    return int(subprocess.check_output(argv(pages, "count", program)))


def profile(stee_argv, *arguments, **options):
    command = [*stee_argv, "profile", "--json", f"--epc={EPC_MIB}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, **options))


def loads(measured, mib=EPC_MIB):
    return measured["page_loads"][str(mib << 20)]
