"""The hub, with processes for nodes and the lab's real MUNGE."""

import subprocess

TIMED_OUT = 124
STRAYS = """
import socket, struct, time
held = []
for junk in b"", b"GET / HTTP/1.0\\r\\n\\r\\n", struct.pack("3I", 24, 0, 1 << 22) + bytes(20000):
    while not any(
        (stray := socket.socket()).connect_ex(("localhost", port)) == 0
        for port in range(62000, 63000)
    ):
        time.sleep(0.05)
    assert b"MUNGE:" in stray.recv(999)
    stray.sendall(junk)
    held.append(stray)
print("done", flush=True)
input()
"""


def build(lab):
    subprocess.run(
        ["make", "-s", "meeting"], cwd=lab.paths.build, check=True, stdout=subprocess.DEVNULL
    )
    return lab.paths.build / "meeting"


def test_only_the_jobs_own_nodes_get_in(lab):
    program, pipe = build(lab), subprocess.PIPE
    most = lab.popen([program, "job", "20", "0", "18"], stdout=pipe)
    strays = lab.popen(["python3", "-c", STRAYS], stdin=pipe, stdout=pipe)
    assert strays.stdout.readline() == b"done\n"
    # Each would be the last node, and end the round.
    for user, job in ("bob", "job"), ("alice", "other job"):
        outsider = lab.run(["timeout", "2", program, job, "20", "19", "19"], user=user)
        assert (outsider.returncode, outsider.stdout, outsider.stderr) == (TIMED_OUT, "", "")
    assert most.poll() is None

    last = lab.run([program, "job", "20", "19", "19"], check=True)
    assert most.communicate()[0].split()[1].decode() == last.stdout.split()[1]
