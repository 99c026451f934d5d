"""The real model and publisher in front of the real filter, on a made-up cluster."""

import time

from filter.controller import Controller
from service.samples import measured, observation
from slurm_tee.cluster.snapshot import Job, Node, Snapshot
from slurm_tee.model.learner import Learner
from slurm_tee.model.predictor import Model
from slurm_tee.placement.publisher import Publisher

UID = 1000
PRIOR = Model.prior()


def node(partition, cpus=8, mib=65536, up=True, name=None):
    gres = {"tee_asid": 15, "tee_epc": 1024}
    return Node(name or partition, frozenset(partition.split(",")), cpus, mib, gres, up)


def queued(partition, seconds, cpus=8, started=None, **fields):
    """A waiting job, or one that runs on the node named like its partition."""
    nodes = (partition,) if started is not None else ()
    job = Job(tuple(partition.split(",")), nodes, cpus, 1, {}, started, seconds, 1, 1, "")
    return job._replace(**fields)


def running(partition, seconds, cpus=8):
    return queued(partition, seconds, cpus, time.time())


class Rig(Controller):
    def __init__(self, lua, folder):
        super().__init__(lua, folder)
        self.learner = Learner(PRIOR)
        self.publisher = Publisher(self.service, self.learner)

    def publish(self, *jobs, nodes=()):
        """Each partition that `nodes` leaves out gets one node."""
        given = {name for each in nodes for name in each.partitions}
        nodes = [*nodes, *(node(name) for name in self.partitions if name not in given)]
        self.publisher.publish(self.site, Snapshot(nodes, list(jobs)), self.site.memory)

    def ran(self, workload, protection, seconds, cpus=1, **changes):
        job = {"uid": UID, "workload": workload, "cpus": cpus, "memory_bytes": 512 << 20}
        platform = {"protection": protection, "epc_bytes": 1 << 30}
        usage = {"run_seconds": measured(seconds), "peak_memory_bytes": None}
        self.learner.observe(observation(1, job=job, platform=platform, usage=usage, **changes))

    def either(self, **job):
        """Submits a job that can run in `snp` or in `sgx`."""
        return self.submit(
            **{"sensitivity": "high", "tee_image": "a.sif", "min_mem_per_node": 512} | job
        )
