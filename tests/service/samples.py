"""Made-up observations, as a node would write them."""

import copy
import json
import uuid

from slurm_tee.observation import Observation

ALICE, BOB = 42001, 42002


def measured(value, source="test"):
    return {"value": value, "source": source}


_NATIVE = {
    "format": 1,
    "job": {
        "cluster": "hpc",
        "partition": "plain",
        "node": "n1",
        "nodes": 1,
        "uid": ALICE,
        "name": "align",
        "workload": "align",
        "cpus": 4,
        "memory_bytes": 8 << 30,
        "started_at": 1_800_000_000,
        "ended_at": 1_800_000_104.5,
    },
    "platform": {"protection": "none", "emulated": False, "cpu_model": "EPYC", "numa_nodes": 2},
    "outcome": "completed",
    "usage": {
        "run_seconds": measured(100.0, "clock"),
        "cpu_seconds": measured(300.0, "cgroup"),
        "peak_memory_bytes": measured(2 << 30, "cgroup"),
        "threads": measured(4, "sampled"),
        "minor_faults": measured(52_000, "cgroup"),
        "major_faults": measured(0, "cgroup"),
        "read_bytes": measured(3 << 20, "proc"),
        "written_bytes": measured(512, "proc"),
    },
}
SEV = {
    "job": {"partition": "sev"},
    "platform": {"protection": "sev-snp"},
    "guest": {
        "boot_seconds": measured({"libvirt": 0.5, "kernel": 4.0}, "supervisor"),
        "numa_policy": "interleave",
        "numa_bytes": measured({"0": 1010 << 20, "1": 990 << 20}, "cgroup"),
        "exits": measured(9000, "tracepoint"),
        "exit_reasons": measured({"npf": 5000, "hlt": 3900, "pause": 100}, "tracepoint"),
    },
}
SGX = {
    "job": {"partition": "sgx"},
    "platform": {"protection": "sgx", "epc_bytes": 128 << 20},
    "enclave": {
        "created": measured(1, "supervisor"),
        "debug": measured(0, "supervisor"),
        "epc_faults": measured(700, "kprobe"),
    },
}


def _merge(into, changes):
    for key, value in changes.items():
        if isinstance(into.get(key), dict) and isinstance(value, dict) and "source" not in value:
            _merge(into[key], value)
        else:
            into[key] = copy.deepcopy(value)


def sample(job_id, base=None, **changes):
    result = {"id": str(uuid.uuid4())}
    for layer in _NATIVE, {"job": {"id": job_id}}, base or {}, changes:
        _merge(result, layer)
    return result


def observation(job_id, base=None, **changes):
    return Observation.model_validate_json(json.dumps(sample(job_id, base, **changes)))
