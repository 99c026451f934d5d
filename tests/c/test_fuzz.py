"""A short, seeded run of each fuzz target, under ASan and UBSan. FUZZ_RUNS lengthens it."""

import os
import subprocess

import pytest

from labkit.layout import CHECKOUT

FILE_SERVER = [f for f in CHECKOUT.glob("prolog-epilog/files/*.c") if f.name != "server.c"]
TARGETS = {
    "fuzz_protocol": [*CHECKOUT.glob("guest/channel/*.c"), "-Wl,--wrap=fork"],
    "fuzz_files": FILE_SERVER,
}
# The file server really does what it is asked, so it gets a small disk, as nobody, and can write
# to no other.
CONFINED = """
    for target in $(findmnt -rno TARGET | grep -v '^/proc'); do
        mount -o remount,bind,ro "$target" 2>/dev/null
    done
    mount -t tmpfs -o size=16m,nr_inodes=4096 tmpfs /mnt && cp "$0" /mnt/target &&
    mkdir -m 777 /mnt/work && cd /mnt/work &&
    exec setpriv --reuid=65534 --regid=65534 --clear-groups /mnt/target "$@"
"""


@pytest.mark.parametrize("target", TARGETS)
def test_no_input_upsets_the_host(target, tmp_path):
    glib = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0"], text=True)
    flags = ["-g", "-O1", "-D_GNU_SOURCE", f"-I{CHECKOUT}", "-fsanitize=fuzzer,address,undefined"]
    flags += ["-std=gnu23", "-fno-sanitize-recover=all", "-o", tmp_path / target]
    source = CHECKOUT / f"tests/c/{target}.c"
    subprocess.run(["clang-22", *flags, source, *TARGETS[target], *glib.split()], check=True)

    runs = os.environ.get("FUZZ_RUNS", "25000")
    options = ["-seed=1", f"-runs={runs}", "-max_len=2048", "-len_control=0"]
    argv = ["unshare", "--mount", "sh", "-c", CONFINED, tmp_path / target, *options]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    assert f"Done {runs} runs" in done.stderr
