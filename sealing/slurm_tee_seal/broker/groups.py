"""The guests of one run on several nodes, and the WireGuard keys that their reports vouch for."""

import json
import re
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_tee_seal.errors import parsing, require
from slurm_tee_seal.manifest import Manifest

WAIT_SECONDS = 20  # for the others, in one request; a guest then asks again
JOIN_SECONDS = 300  # by then the first guest's session is over, and it has given up


class Member(NamedTuple):
    """The host picks the label and the rank, so it can choose which true guests meet; no more."""

    group: tuple[str, str, str]  # the manifest, the array index and the host's label for the run
    rank: int
    key: str


def parse_member(manifest: Manifest, evidence: str) -> Member:
    with parsing("the guest's place among its nodes"):
        fields = json.loads(evidence)
        group = manifest.digest(), str(fields["task"]), str(fields["label"])
        member = Member(group, fields["rank"], fields["key"])
        valid = member.rank in range(manifest.nodes) and re.fullmatch("[0-9a-f]{64}", member.key)
    require(valid, "the guest's rank or WireGuard key is out of range")
    return member


class Groups:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], tuple[int, dict[int, str], float]] = {}
        self._changed = threading.Condition()

    def join(self, member: Member, take_run: Callable[[], int]) -> int:
        """The first of a group takes the run for all. Returns the run's number."""
        with self._changed:
            if member.group not in self._groups:
                self._groups[member.group] = take_run(), {}, time.monotonic()
            run, keys, began = self._groups[member.group]
            in_time = time.monotonic() - began < JOIN_SECONDS
            require(in_time, "this run's first node attested over five minutes ago")
            require(member.rank not in keys, f"this run already has a node {member.rank}")
            keys[member.rank] = member.key
            self._changed.notify_all()
        return run

    def keys(self, member: Member, nodes: int) -> list[str]:
        """By rank. Empty while a node is missing."""
        with self._changed:
            keys = self._groups[member.group][1]
            whole = self._changed.wait_for(lambda: len(keys) == nodes, WAIT_SECONDS)
            return [keys[rank] for rank in range(nodes)] if whole else []
