"""The last configuration that passed its checks, in one file for each of its readers."""

import configparser
import dataclasses
import hashlib
import json
import re
from pathlib import Path

from slurm_tee import paths
from slurm_tee.config.keys import NAMED, REQUIRED, keys
from slurm_tee.config.protections import PROTECTIONS
from slurm_tee.config.site import Section, Site
from slurm_tee.errors import UserError
from slurm_tee.publish import publish

FORMAT = 1


def _keyfile_value(value: object) -> str:
    if isinstance(value, list):
        return "".join(_keyfile_value(item).replace(";", "\\;") + ";" for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("\\", "\\\\")


def _sensitive(site: Site) -> dict[str, dict[str, Section]]:
    return {"sensitive_accounts": site.accounts, "sensitive_qos": site.qos}


def node_ini(site: Site) -> str:
    """For the nodes, in the syntax of GLib's key files."""
    sensitive = {
        key: [name for name, row in owners.items() if row["minimum"] != "none"]
        for key, owners in _sensitive(site).items()
    }
    groups = {
        "cluster": {"format": FORMAT} | site.cluster | sensitive,
        "guest": site.guest,
        "service": site.service,
        "telemetry": site.telemetry,
    }
    for name, partition in site.partitions.items():
        groups[f"partition {name}"] = partition | site.offer(partition["protection"])
    groups["unlisted"] = {"protection": "none"} | site.offer("none")
    lines = ["# Made by `stee config apply` from tee.conf. Edit that file instead."]
    for group, section in groups.items():
        lines += ["", f"[{group}]", *(f"{k}={_keyfile_value(v)}" for k, v in section.items())]
    return "\n".join(lines) + "\n"


def lua(value: object) -> str:
    """A Lua literal. Strings are escaped byte by byte, so that they stay text."""
    if isinstance(value, dict):
        return "{" + ",".join(f"[{lua(k)}]={lua(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(lua, value)) + "}"
    if isinstance(value, str):
        safe = re.sub(rb"[^\w ./=:,-]", lambda byte: b"\\%03d" % byte[0][0], value.encode())
        return f'"{safe.decode()}"'
    return "nil" if value is None else json.dumps(value)


def _policy_row(site: Site, partition: Section) -> Section:
    protection = partition["protection"]
    offer = {key: dict.fromkeys(names, True) for key, names in site.offer(protection).items()}
    return partition | offer | {"kind": PROTECTIONS[protection].kind}


def policy_lua(site: Site) -> str:
    """For the submit filter, which reads the digest on the first line to notice a change."""
    policy = {
        "format": FORMAT,
        "emulation": site.cluster["emulation"],
        "memory_base": site.guest["memory_base"],
        "memory_percent": site.guest["memory_percent"],
        "memory": site.memory,
        "stretch_time": site.placement["stretch_time"],
        "max_slowdown": site.placement["max_slowdown"],
        "service_dir": f"{paths.STATE_DIR}/service",
        "tees": ["auto", *dict.fromkeys(v for row in PROTECTIONS.values() for v in row.tee)],
        "levels": list(site.level_protections()),
        "order": list(site.partitions),
        "partitions": {name: _policy_row(site, row) for name, row in site.partitions.items()},
        "unlisted": _policy_row(site, {"protection": "none"}),
        "accounts": {name: row["minimum"] for name, row in site.accounts.items()},
        "qos": {name: row["minimum"] for name, row in site.qos.items()},
    }
    body = "return {\n" + "".join(f"  {k} = {lua(v)},\n" for k, v in policy.items()) + "}\n"
    return f"-- {hashlib.sha256(body.encode()).hexdigest()} (made by `stee config apply`)\n{body}"


def folder() -> Path:
    return Path(paths.CONF_DIR, "applied")


def write_applied(site: Site) -> None:
    stored = {"format": FORMAT, "site": dataclasses.asdict(site)}
    # Nodes first: they enforce a partition's protection, and the filter only sends jobs there.
    publish(folder() / "node.ini", node_ini(site).encode())
    publish(folder() / "policy.lua", policy_lua(site).encode())
    publish(folder() / "site.json", json.dumps(stored, indent=2).encode())


def _with_new_keys(site: Site) -> Site:
    """After an upgrade, and until the next `apply`, a new key has its default."""
    for key in (key for key in keys() if key.default is not REQUIRED):
        named = key.section in NAMED
        for section in site.named(key.section).values() if named else [getattr(site, key.section)]:
            if not key.protections or section["protection"] in key.protections:
                section.setdefault(key.name, key.default)
    return site


def load_applied() -> Site:
    file = folder() / "site.json"
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] != FORMAT:
            raise UserError(f"{file} is from another release; run `stee config apply`")
        return _with_new_keys(Site(**stored["site"]))
    except FileNotFoundError:
        raise UserError(f"{file} is missing; run `stee config apply`") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{file} is damaged; run `stee config apply`") from None


def load_enforced() -> Site:
    """What node.ini protects, for when site.json can't say. Of a minimum it has only the owner."""
    file, site = folder() / "node.ini", Site()
    groups = configparser.ConfigParser(interpolation=None)
    try:
        groups.read_string(file.read_text(encoding="utf-8"))
        # The last group, so the file is whole.
        groups.get("unlisted", "protection")
        for group in groups:
            if (name := group.removeprefix("partition ")) != group:
                site.partitions[name] = {"protection": groups.get(group, "protection")}
        for key, owners in _sensitive(site).items():
            for name in re.findall(r"((?:\\.|[^;\\])+);", groups.get("cluster", key)):
                owners[re.sub(r"\\(.)", r"\1", name)] = {"minimum": "unknown"}
    except FileNotFoundError:
        pass
    except (configparser.Error, ValueError):
        raise UserError(
            f"neither site.json nor {file} can be read, so what is protected now is unknown; "
            "make sure that tee.conf is whole, remove node.ini, and apply again"
        ) from None
    return site
