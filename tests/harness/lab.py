"""The object behind the `lab` fixture."""

import functools
import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import leaks, rest
from harness.jobs import Job, records, write_script
from labkit import cluster, daemons
from labkit.layout import NODES, USERS, LabError
from labkit.sandbox import wait_for


def _text(data):
    return data.decode(errors="surrogateescape")


class Lab:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.paths = sandbox.layout
        self._children = []
        self._shared = {}

    @functools.cached_property
    def slurm_version(self):
        return tuple(map(int, re.findall(r"\d+", self.output(["sinfo", "--version"]))[:2]))

    def folder(self, user="alice"):
        """A new folder of the user's, under the work folder."""
        folder = Path(tempfile.mkdtemp(dir=self.paths.work))
        folder.chmod(0o755)
        owner = {account.name: account.id for account in USERS}.get(user, 0)
        os.chown(folder, owner, owner)
        return folder

    def popen(self, argv, *, user="alice", root=False, node=None, **options):
        """Starts a command; with `node`, among that node's mounts. Options are Popen's."""
        beside = daemons.require(self.sandbox, node) if node else None
        process = self.sandbox.spawn(argv, user="root" if root else user, beside=beside, **options)
        self._children = [child for child in self._children if child.poll() is None]
        self._children.append(process)
        return process

    def run(self, argv, *, stdin="", timeout=180, check=False, **options):
        """Runs a command to its end. Its output is bytes if `stdin` is, and otherwise text."""
        pipe = subprocess.PIPE
        binary = isinstance(stdin, bytes)
        data = stdin if binary else stdin.encode(errors="surrogateescape")
        process = self.popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, **options)
        output = process.communicate(data, timeout)
        stdout, stderr = output if binary else map(_text, output)
        assert not check or process.returncode == 0, f"{argv} failed: {stderr}"
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def output(self, argv, **options):
        """What a command prints, as root. It must succeed."""
        return self.run(argv, root=True, check=True, **options).stdout

    def submit(self, script, *options, args=(), user="alice", cwd=None, env=None):
        """Submits a script from a new folder. A script with no #! line is given to bash."""
        folder = cwd or self.folder(user)
        file = write_script((self.folder(user) if cwd else folder) / "job.sh", script)
        files = ["--output=slurm-%j.out", "--error=slurm-%j.err"]
        argv = ["sbatch", "--parsable", *files, *options, file, *args]
        submitted = self.run(argv, user=user, cwd=folder, env=env, check=True)
        return Job(self, submitted.stdout.strip(), folder)

    def sbatch(self, script, *options, **keywords):
        """Submits a script, and waits for its end."""
        return self.submit(script, *options, **keywords).wait()

    @contextmanager
    def shared(self, start, *arguments, **keywords):
        """The job that `start` returns, for several tests. It must leave nothing behind."""
        start = functools.partial(start, self, *arguments, **keywords)
        job = start()
        self._shared[job] = start
        yield job
        del self._shared[job]
        job.cancel().wait()
        self.assert_no_leaks(job)

    def renew_shared(self):
        """Whoever holds a shared job then holds a new one."""
        for job, start in self._shared.items():
            self.run(["scancel", job.id], root=True)
            job.wait()
            new = start()
            job.id, job.folder = new.id, new.folder

    def job(self, id):
        return Job(self, id)

    def queue(self):
        """The ids of the jobs that have not ended."""
        return set(self.output(["squeue", "--noheader", "--all", "--format=%A"]).split())

    def rest_submit(self, script, *, user="alice", **fields):
        """Returns slurmrestd's reply, with `job_id` or `errors`."""
        return rest.submit(self, script, user, fields)

    def node(self, name):
        return records(self.output(["scontrol", "--oneliner", "show", "node", name]))[0]

    def out_of_service(self):
        """The nodes that are drained or down, each with the reason."""
        lines = self.output(["sinfo", "--noheader", "--list-reasons", "--format=%n %E"])
        return dict(line.split(" ", 1) for line in lines.splitlines())

    def resume(self, node):
        # This is refused if the node has just come back by itself.
        self.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"], root=True)
        # A node counts as not responding until it has registered again.
        self.restart(node)

    def stop(self, *names, how=signal.SIGTERM):
        """Stops daemons: a node's name, slurmctld, serve or forward."""
        daemons.stop(self.sandbox, *names, how=how)

    def start(self):
        """Starts whichever daemons are stopped."""
        cluster.start_daemons(self.sandbox)

    def restart(self, *names):
        cluster.restart_daemons(self.sandbox, *names)

    @contextmanager
    def changed(self, name, *, text=None, replace=None, append=""):
        """Puts a change to tee.conf, or to a file beside slurm.conf, in force for a while."""
        file = (self.paths.conf_dir if name == "tee.conf" else self.paths.slurm_etc) / name
        before = file.read_text()
        text = before if text is None else text
        for old, new in (replace or {}).items():
            assert old in text
            text = text.replace(old, new)

        def put(content):
            file.write_text(content)
            if name == "tee.conf":
                self.output(["stee", "config", "apply"])
            else:
                # A step that ends while the controller is away takes minutes, and drains its node.
                ending = ["squeue", "--noheader", "--all", "--states=completing"]
                wait_for(lambda: not self.output(ending), "jobs to finish ending")
                self.restart("slurmctld", *NODES)

        try:
            put(f"{text}{append}\n")
            yield
        finally:
            put(before)

    @contextmanager
    def covered(self, node, path, by="/dev/null"):
        """For a while, that node alone sees another file or folder at the path."""
        self.output(["mount", "--bind", by, path], node=node)
        try:
            yield
        finally:
            self.output(["umount", "--lazy", path], node=node)

    def leaks(self, job=None):
        """What is left of a job, or of any job, right now."""
        folders = [*map(self.paths.run_dir, NODES), self.paths.tmp, *self.sandbox.cgroups]
        folders += [self.sandbox.path("/dev/shm"), self.sandbox.path("/run")]
        return leaks.find(job and job.fields["JobId"], self.sandbox.path("/proc"), folders)

    def assert_no_leaks(self, job=None, timeout=30):
        """Allows for slurmstepd, which exits a moment after the job is reported ended."""
        with suppress(LabError):
            wait_for(lambda: not self.leaks(job), "the job's remains to go", timeout)
        assert self.leaks(job) == []

    def tidy(self, keep):
        """Ends commands and new jobs, and revives daemons. A drained node is an error."""
        for child in self._children:
            child.kill()
            child.wait()
        if not all(daemons.process(self.sandbox, name) for name in daemons.cluster(self.paths)):
            self.start()
        if jobs := self.queue() - keep:
            self.run(["scancel", *jobs], root=True)
            wait_for(lambda: self.queue() <= keep, f"jobs {jobs} to end", 120)
        drained = self.out_of_service()
        for node in drained:
            self.resume(node)
        assert not drained, "the test left nodes out of service"
