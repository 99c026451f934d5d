"""Changes to a site's files, held in memory to be shown as lines or as a patch."""

import difflib
import re
from pathlib import Path

from slurm_tee.config.slurm_conf import Line
from slurm_tee.paths import present


def _original(file: Path) -> list[str]:
    data = file.read_bytes() if present(file) else b""
    return [line.decode(errors="surrogateescape") for line in re.findall(rb".*\n|.+", data)]


class Edits:
    def __init__(self) -> None:
        self._files: dict[Path, list[str]] = {}
        self.by_hand: list[str] = []  # what no patch can do safely

    def _lines(self, file: Path) -> list[str]:
        return self._files.setdefault(file.resolve(), _original(file))

    def append(self, file: Path, text: str) -> None:
        lines = self._lines(file)
        if lines and not lines[-1].endswith("\n"):
            lines[-1] += "\n"
        lines += [f"{line}\n" for line in text.splitlines()]

    def set(self, line: Line, key: str, value: str) -> None:
        """Gives a key a value in that line, which may be continued."""
        lines = self._lines(line.file)
        pattern = re.compile(rf'^([^#]*?\b{key}\s*=\s*"?)[^\s"#\\]*', re.IGNORECASE)
        for index in range(line.number - 1, len(lines)):
            lines[index], count = pattern.subn(lambda match: match[1] + value, lines[index])
            code, mark, comment = lines[index].partition("#")
            if not count and code.rstrip().endswith("\\"):
                continue
            if not count:
                kept = code.rstrip()
                lines[index] = f"{kept} {key}={value}{code[len(kept) :]}{mark}{comment}"
            return

    def as_lines(self) -> str:
        text = ""
        for file, lines in self._files.items():
            before = [line.rstrip() for line in _original(file)]
            text += f"\n# {file}\n"
            for number, line in enumerate(map(str.rstrip, lines), 1):
                if number > len(before):
                    text += f"{line}\n"
                elif line != before[number - 1]:
                    text += f"# in place of line {number}:\n{line}\n"
        return text

    def as_patch(self) -> str:
        """For `patch -d / -p1`."""
        text = ""
        for file, lines in self._files.items():
            old = f"a{file}" if present(file) else "/dev/null"
            for line in difflib.unified_diff(_original(file), lines, old, f"b{file}", n=1):
                text += line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        return text
