"""The MaxWall limits of QOS and associations, which the submit filter can't see by itself."""

import pwd
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from slurm_tee import units
from slurm_tee.cluster.commands import output

# Minutes, for qos:NAME, account:NAME and user:ACCOUNT:UID. A user can have one for each partition.
Walls = dict[str, set[int]]


def _limited(listing: str) -> Iterable[tuple[list[str], int]]:
    for line in listing.splitlines():
        *names, wall = line.split("|")
        if wall and not re.search(r"\s", line):
            yield names, int(units.seconds(wall, "MaxWall")) // 60


def parse(qos: str, associations: str) -> Walls:
    """Leaves out the users who only inherit their account's limit, as most do."""
    walls: Walls = defaultdict(set)
    for (name,), minutes in _limited(qos):
        walls[f"qos:{name.lower()}"].add(minutes)
    for (account, user), minutes in sorted(_limited(associations)):
        if not user:
            walls[f"account:{account.lower()}"].add(minutes)
        elif minutes not in walls.get(f"account:{account.lower()}", ()):
            with suppress(KeyError):
                walls[f"user:{account.lower()}:{pwd.getpwnam(user).pw_uid}"].add(minutes)
    return dict(walls)


def read() -> Walls:
    config = dict(re.findall(r"(?m)^(\w+) += (.*)$", output(["scontrol", "show", "config"])))
    if "limits" not in config.get("AccountingStorageEnforce", ""):
        return {}
    show = ["sacctmgr", "--noheader", "--parsable2", "show"]
    cluster = f"Clusters={config['ClusterName']}"
    return parse(
        output([*show, "qos", "format=Name,MaxWall"]),
        output([*show, "associations", cluster, "format=Account,User,MaxWall"]),
    )
