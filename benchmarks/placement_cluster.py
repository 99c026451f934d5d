"""A bare Slurm cluster with this checkout's submit filter, for the benchmarks of placement.

It has no plugin, so jobs run natively wherever they are placed, and nodes cost almost nothing.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from labkit.layout import ADDRESS, CHECKOUT
from labkit.sandbox import wait_for
from service import rig
from slurm_tee import paths
from slurm_tee.config import applied
from slurm_tee.config.parse import parse

# Stands for the plugin's --sensitivity=high --tee-image=a.sif, which SEV and SGX both satisfy.
EITHER = "--comment=either"
# The same, for each of the workloads that the job's name lists, and with the job left as it is.
EACH = "--comment=each"

_SLURM_CONF = """
ClusterName=bench
SlurmctldHost=bench({address})
SlurmctldPort={port}
AuthInfo=socket={munge}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
GresTypes=tee_asid,tee_epc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MaxJobCount=100000
NodeName=DEFAULT RealMemory=1000000
"""
_JOB_SUBMIT = """
package.path = "{checkout}/spank_tee/filter/?.lua;" .. package.path
local tee = require("slurm_tee").open("{folder}")
local options = {{ "SPANK_STEE_SENSITIVITY=high", "SPANK_STEE_TEE_IMAGE=a.sif" }}
local timings = assert(io.open("{folder}/timings", "w"))
timings:setvbuf("line")

local function timed(job, partitions)
  local start = os.clock()
  local code = tee.submit(job, partitions)
  timings:write(os.clock() - start, "\\n")
  return code
end

function slurm_job_submit(job, partitions)
  local view = {{ spank_job_env = options }}
  if job.comment == "either" then
    return timed(setmetatable(view, {{ __index = job, __newindex = job }}), partitions)
  elseif job.comment ~= "each" then
    return timed(job, partitions)
  end
  setmetatable(view, {{ __index = job, __newindex = {{}} }})
  for name in job.name:gmatch("[^,]+") do
    timed(rawset(view, "name", name), partitions)
  end
  return slurm.SUCCESS
end

function slurm_job_modify()
  return slurm.SUCCESS
end
"""


def isolate():
    """Starts this program again with a network and processes of its own, which end with it."""
    if os.getpid() != 1:
        if os.geteuid() != 0:
            sys.exit("this benchmark starts Slurm's daemons; run it as root")
        own = ["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *own, sys.executable, *sys.argv])
    subprocess.run(["hostname", "bench"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)


class Cluster(contextlib.ExitStack):
    """Each partition is one node of its name, given as its CPUs and its GRES."""

    def __init__(self, folder, partitions, tee_conf=None, port=7000):
        super().__init__()
        self.folder = Path(folder)
        self.service = self.folder / "service"
        self.service.mkdir(parents=True)
        self.conf = self.folder / "slurm.conf"
        self.env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.conf)}
        munge = self.enter_context(rig.munged())
        lines = [_SLURM_CONF.format(address=ADDRESS, port=port, munge=munge, folder=folder)]
        for offset, (name, (cpus, gres)) in enumerate(partitions.items(), 1):
            where = f"NodeHostname=bench NodeAddr={ADDRESS} Port={port + offset}"
            lines.append(f"NodeName={name} {where} CPUs={cpus} Gres={gres}")
            lines.append(
                f"PartitionName={name} Nodes={name} Default={'NO' if offset > 1 else 'YES'}"
            )
        if tee_conf:
            lines.append("JobSubmitPlugins=lua")
            self._install_filter(tee_conf)
        self.conf.write_text("\n".join([*lines, ""]))
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=autodetect\n")
        self.controller = self._start("slurmctld")

        def listens():
            assert self.controller.poll() is None, (self.folder / "log").read_text()
            return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()

        wait_for(listens, "slurmctld")
        for name in partitions:
            self._start("slurmd", "-N", name)
        wait_for(lambda: self.run("sinfo", "-h", "-o", "%T").stdout == "idle\n", "the nodes")

    def _install_filter(self, tee_conf):
        self.site = parse(tee_conf, "tee.conf")
        with mock.patch.multiple(paths, CONF_DIR=str(self.folder), STATE_DIR=str(self.folder)):
            applied.write_applied(self.site)
        script = _JOB_SUBMIT.format(checkout=CHECKOUT, folder=self.folder)
        (self.folder / "job_submit.lua").write_text(script)

    def _start(self, daemon, *options):
        with (self.folder / "log").open("a") as log:
            argv = [daemon, "-D", *options]
            return self.enter_context(rig.running(argv, env=self.env, stderr=log))

    def run(self, *argv):
        done = subprocess.run(argv, env=self.env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    def filter_seconds(self):
        """slurmctld's CPU time over each call of the filter so far."""
        return list(map(float, (self.folder / "timings").read_text().split()))
