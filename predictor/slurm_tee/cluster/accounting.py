"""What the submit filter must know of QOS and associations, and can't see by itself.

It is published as the file `limits`: the line `slurm-tee limits 1 STAMP`, then KEY NUMBER.

    qos:NAME, over:NAME          a QOS's MaxWall in minutes; `over` if it has OverPartQOS
    account:NAME                 an account's
    user:ACCOUNT:UID[:PARTITION] a user's, if it differs from what the line above gives; 0 is none
    partitioned:ACCOUNT          1: it has associations with partitions
"""

import functools
import pwd
import re
import time

from slurm_tee import units
from slurm_tee.cluster.commands import output

Limits = dict[str, int]


def _rows(listing: str) -> list[list[str]]:
    return sorted(line.split("|") for line in listing.splitlines() if not re.search(r"\s", line))


def parse(qos: str, associations: str, *, enforced: bool = True) -> Limits:
    def minutes(wall: str) -> int:
        return int(units.seconds(wall, "MaxWall")) // 60 if wall and enforced else 0

    @functools.cache
    def uid(user: str) -> int | None:
        try:
            return pwd.getpwnam(user).pw_uid
        except KeyError:
            return None

    limits: Limits = {}
    for name, flags, wall in _rows(qos):
        if minutes(wall):
            limits[f"{'over' if 'OverPartQOS' in flags else 'qos'}:{name.lower()}"] = minutes(wall)
    # In this order an account comes before its users, and a user before their partitions.
    for account, user, partition, wall in _rows(associations):
        key = f"account:{account.lower()}"
        inherited = limits.get(key, 0)
        if user and partition:
            limits[f"partitioned:{account.lower()}"] = 1
        if user and uid(user) is not None:
            key = f"user:{account.lower()}:{uid(user)}"
            if partition:
                key, inherited = f"{key}:{partition.lower()}", limits.get(key, inherited)
        elif user:
            continue
        if minutes(wall) != inherited:
            limits[key] = minutes(wall)
    return limits


def read() -> Limits:
    config = dict(re.findall(r"(?m)^(\w+) += (.*)$", output(["scontrol", "show", "config"])))
    if "slurmdbd" not in config["AccountingStorageType"]:
        return {}
    show = ["sacctmgr", "--noheader", "--parsable2", "show"]
    cluster = f"Clusters={config['ClusterName']}"
    return parse(
        output([*show, "qos", "format=Name,Flags,MaxWall"]),
        output([*show, "associations", cluster, "format=Account,User,Partition,MaxWall"]),
        enforced="limits" in config["AccountingStorageEnforce"],
    )


def as_file(limits: Limits) -> bytes:
    lines = [f"{key} {number}\n" for key, number in limits.items()]
    return "".join([f"slurm-tee limits 1 {time.time_ns()}\n", *lines]).encode()
