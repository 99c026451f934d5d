"""A batch job in the lab."""

import json
import re
from pathlib import Path

from labkit.sandbox import wait_for

ENDED = {"CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


def write_script(file, script):
    """Makes a program of it. A script with no #! line is given to bash."""
    file.write_text(script if script.startswith("#!") else f"#!/bin/bash\n{script}\n")
    file.chmod(0o755)
    return file


def records(text):
    """The records that `scontrol --oneliner show` printed, each as a dictionary."""
    field = re.compile(r"(?:^| )([A-Z][\w:/]*)=(.*?) *(?= [A-Z][\w:/]*=|$)")
    # A job's arguments may hold line breaks.
    lines = re.split(r"\n(?=(?:JobId|NodeName|PartitionName)=)", text.strip())
    return [dict(field.findall(line.replace("\n", " "))) for line in lines if "=" in line]


class Job:
    """Every property reads the present. For an array, `lab.job("12_3")` is one task."""

    def __init__(self, lab, id, folder=None):
        self.lab = lab
        self.id = str(id)
        self.folder = folder

    def __repr__(self):
        return f"<job {self.id} in {self.folder}>"

    def _records(self):
        return records(self.lab.output(["scontrol", "--oneliner", "show", "job", self.id]))

    @property
    def fields(self):
        return self._records()[0]

    @property
    def state(self):
        return self.fields["JobState"]

    @property
    def exit_code(self):
        return int(self.fields["ExitCode"].split(":")[0])

    @property
    def signal(self):
        return int(self.fields["ExitCode"].split(":")[1])

    @property
    def node(self):
        return self.fields["BatchHost"]

    def _read(self, stream):
        file = Path(self.fields[stream])
        return file.read_text(errors="surrogateescape") if file.exists() else ""

    @property
    def stdout(self):
        return self._read("StdOut")

    @property
    def stderr(self):
        return self._read("StdErr")

    def observation(self):
        """What its one node saw of it, once that has reached the service."""
        argv = ["stee", "report", "--json", "--wait=100", self.id]
        [node] = json.loads(self.lab.run(argv, check=True).stdout)["nodes"]
        return node["observation"]

    def ended(self):
        """Whether it is over, epilog and all."""
        return all(record["JobState"] in ENDED for record in self._records())

    def wait(self, timeout=180):
        wait_for(self.ended, f"{self} to end", timeout)
        return self

    def wait_for_output(self, text, timeout=180):
        wait_for(lambda: text in self.stdout or self.ended(), f"{self} to print {text!r}", timeout)
        assert text in self.stdout, f"{self} ended {self.state}: {self.stderr}"
        return self

    def cancel(self, *options):
        self.lab.output(["scancel", *options, self.id])
        return self
