"""Interactive use, at a real terminal."""

import os
import pty
import select
import signal
import termios

import pytest

from harness import wait_for
from parity.compare import GUEST, NATIVE


class Terminal:
    def __init__(self, lab, argv):
        self.fd, far = pty.openpty()
        termios.tcsetwinsize(self.fd, (31, 97))
        env = {"TERM": "dumb"}
        argv = ["setsid", "--ctty", "--wait", *argv]
        self.process = lab.popen(argv, stdin=far, stdout=far, stderr=far, env=env)
        self.far = far
        self.seen = ""

    def _shows(self, text):
        if select.select([self.fd], [], [], 0.1)[0]:
            self.seen += os.read(self.fd, 4096).decode()
        return text in self.seen

    def expect(self, text):
        try:
            wait_for(lambda: self._shows(text), f"{text!r} on the terminal")
        finally:
            print(self.seen)
        self.seen = self.seen.partition(text)[2]

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def close(self):
        os.close(self.fd)
        os.close(self.far)


@pytest.mark.parametrize("where", [NATIVE, GUEST], ids=["native", "guest"])
@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_a_shell_at_a_terminal(lab, command, where):
    shell = ["--pty", "bash", "--norc"] if command == "srun" else []
    terminal = Terminal(lab, [command, *where, *shell])
    terminal.expect("$ ")
    terminal.type("PS1=$((6*7))%; stty size; test -w $(tty) && echo ${SLURM_TEE_KIND-native}-tty\n")
    terminal.expect("31 97")
    terminal.expect("sev-tty" if where == GUEST else "native-tty")

    terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo $((1+1))sized\n")
    termios.tcsetwinsize(terminal.fd, (40, 120))
    terminal.expect("2sized")

    terminal.type("sh -c 'echo $((2+2))asleep; exec sleep 1000'\n")
    terminal.expect("4asleep")
    terminal.type("\x03")
    terminal.expect("42%")
    terminal.type("echo status=$?\n")
    terminal.expect(f"status={128 + signal.SIGINT}")

    terminal.type("srun --overlap --pty sh -c 'echo $((3+3))inner; read a; echo got-$a'\n")
    terminal.expect("6inner")
    terminal.type("typed\n")
    terminal.expect("got-typed")
    terminal.expect("42%")
    terminal.type("exit 5\n")
    assert terminal.process.wait(60) == 5
    terminal.close()
