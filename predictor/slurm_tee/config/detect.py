"""From a node's hardware to the changes that make it, and the nodes like it, a TEE partition."""

from pathlib import Path
from typing import NamedTuple

from slurm_tee import paths
from slurm_tee.config.edits import Edits
from slurm_tee.config.keys import keys
from slurm_tee.config.machine import Machine
from slurm_tee.config.protections import GRES, PROTECTIONS
from slurm_tee.config.site import Site
from slurm_tee.config.slurm_conf import Line
from slurm_tee.config.slurm_setup import GUARD, NEEDS, PLUGIN, SlurmSetup, words
from slurm_tee.errors import UserError

# What a node without the hardware claims: the capacity of the first processors that had it.
_EMULATED = {"sev": 15, "sgx": 128}
_SEVERAL_PROLOGS = (24, 11)
# Where the Red Hat family keeps them.
_OTHER_PLACES = {
    "qemu": ["/usr/libexec/qemu-kvm"],
    "firmware": ["/usr/share/edk2/ovmf/OVMF.amdsev.fd"],
}


class Offer(NamedTuple):
    protection: str
    capacity: int | None  # key slots, or MiB of EPC
    emulated: bool


def offer_of(machine: Machine, wanted: str | None, emulate: bool) -> Offer:
    found = machine.protections()
    if emulate:
        protection = wanted or "sev-snp"
        return Offer(protection, _EMULATED.get(PROTECTIONS[protection].kind), True)
    if not found or (wanted and wanted not in found):
        raise UserError(
            f"this machine has no {wanted or 'TEE'} turned on; `stee check --protection=NAME` "
            "says what it lacks, and --emulate sets up a trial that protects nothing"
        )
    protection = wanted or found[0]
    kind = PROTECTIONS[protection].kind
    if kind == "native":
        return Offer(protection, None, False)
    if not (capacity := machine.capacity(protection)):
        raise UserError(
            f"the kernel does not show the capacity of {protection}; it needs Linux 5.17 or later"
            + ("" if kind == "sgx" else ", with the misc cgroup controller")
        )
    return Offer(protection, capacity, False)


def _put(edits: Edits, slurm: SlurmSetup, key: str, value: str, file: str = "slurm.conf") -> None:
    if lines := slurm.lines(key, file):
        edits.set(lines[-1], key, value)
    else:
        edits.append(slurm.path(file), f"{key}={value}")


def _hooks(edits: Edits, slurm: SlurmSetup, machine: Machine) -> None:
    for need in NEEDS:
        if not slurm.meets(need):
            _put(edits, slurm, need.key, slurm.mended(need), need.file)
    guard = f"{paths.LIBEXEC_DIR}/{GUARD}"
    if not slurm.has_guard():
        if not slurm.lines("Prolog") or (machine.slurm_version or ()) >= _SEVERAL_PROLOGS:
            edits.append(slurm.file, f"Prolog={guard}")
        else:
            edits.by_hand.append(f"start {slurm.value('Prolog')} with `{guard} || exit 1`")
    if not slurm.listings():
        edits.append(slurm.path("plugstack.conf"), f"required {paths.LIB_DIR}/{PLUGIN}")
    script, example = slurm.path("job_submit.lua"), Path(paths.DATA_DIR, "examples/job_submit.lua")
    if not script.exists() and example.exists():
        edits.append(script, example.read_text())
    elif not slurm.calls_filter():
        edits.by_hand.append(f"call the filter from the controller's {script}, as {example} does")


def _gres(edits: Edits, slurm: SlurmSetup, node: str, line: Line, name: str, count: int) -> int:
    """Returns the count that Slurm is to give out."""
    if not slurm.has("GresTypes", name):
        _put(edits, slurm, "GresTypes", ",".join([*words(slurm.value("GresTypes")), name]))
    # A site may have chosen to offer less than there is.
    listed = slurm.gres_count(node, name)
    count = min(count, listed or count)
    if listed != count:
        others = [e for e in words(line.pairs.get("gres", "")) if e.partition(":")[0] != name]
        edits.set(line, "Gres", ",".join([*others, f"{name}:{count}"]))
    if not (own := slurm.gres_line(node, name)):
        nodes = line.pairs["nodename"]
        edits.append(
            slurm.path("gres.conf"), f"NodeName={nodes} Name={name} Count={count} Flags=CountOnly"
        )
    elif slurm.gres_conf_count(node, name) != count:
        edits.set(own, "Count", str(count))
    return count


def _partition_name(slurm: SlurmSetup, site: Site, node: str, protection: str) -> str:
    for name in slurm.partitions_of(node):
        if site.partitions.get(name, {}).get("protection") == protection:
            return name
    # An existing partition is never taken unasked, since all of its jobs would change.
    vendor = "intel" if protection == "sgx" else "amd"
    for name in (vendor, f"{vendor}-{protection}"):
        if name not in slurm.partitions:
            return name
    raise UserError(f"Slurm already has the partition {name}; name one with --partition")


def _tee_conf(edits: Edits, site: Site, machine: Machine, offer: Offer, partition: str) -> None:
    file = Path(paths.CONF_DIR, "tee.conf")

    def section(header: str, lines: list[str]) -> None:
        if file.exists() and header in file.read_text(errors="replace").lower():
            edits.by_hand += [f"set `{line}` under {header} in {file}" for line in lines]
        elif lines:
            edits.append(file, "\n".join([header, *lines, "", ""]))

    if offer.emulated and not site.cluster["emulation"]:
        if any(row["protection"] != "none" for row in site.partitions.values()):
            raise UserError(f"--emulate would end the protection of every partition in {file}")
        section("[cluster]", ["emulation = yes"])
    if PROTECTIONS[offer.protection].kind == "sev":
        defaults = {key.name: key.default for key in keys() if key.section == "guest"}
        moved = [
            f"{key} = {place}"
            for key, places in _OTHER_PLACES.items()
            if site.guest[key] == defaults[key] and not machine.path(site.guest[key]).exists()
            for place in places
            if machine.path(place).exists()
        ]
        section("[guest]", moved)
    listed = site.partitions.get(partition, {}).get("protection")
    if listed is None:
        epc = [f"epc = {offer.capacity}M"] if offer.protection == "sgx" else []
        section(f"[partition {partition}]", [f"protection = {offer.protection}", *epc])
    elif listed != offer.protection:
        raise UserError(f"{file} gives partition {partition} {listed}, not {offer.protection}")


def propose(
    machine: Machine, slurm: SlurmSetup, site: Site, node: str, offer: Offer, partition: str | None
) -> Edits:
    """Nodes that share this one's line in slurm.conf are taken to be like it."""
    if not (line := slurm.node(node)):
        raise UserError(f"{slurm.file} has no node {node}; add it, or name it with --node")
    partition = partition or _partition_name(slurm, site, node, offer.protection)
    edits = Edits()
    if offer.capacity:
        name = GRES[PROTECTIONS[offer.protection].kind]
        offer = offer._replace(capacity=_gres(edits, slurm, node, line, name, offer.capacity))
    nodes = line.pairs["nodename"]
    if not (existing := slurm.partitions.get(partition)):
        edits.append(slurm.file, f"PartitionName={partition} Nodes={nodes}")
    elif partition not in slurm.partitions_of(node):
        edits.set(existing, "Nodes", ",".join([*words(existing.pairs.get("nodes", "")), nodes]))
    _hooks(edits, slurm, machine)
    _tee_conf(edits, site, machine, offer, partition)
    return edits
