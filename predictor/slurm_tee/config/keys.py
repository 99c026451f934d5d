"""Every section and key of tee.conf. docs/configuration.md describes them."""

from collections.abc import Callable
from typing import NamedTuple

from slurm_tee import paths
from slurm_tee.config import values
from slurm_tee.config.protections import MAX_EPC_MIB, PROTECTIONS

REQUIRED = object()

# Sections that are written [kind NAME], and how the name is read. Slurm tells partitions apart
# by letter case, but not accounts or QOS.
NAMED = {
    "partition": values.name,
    "level": values.lower_name,
    "account": str.lower,
    "qos": str.lower,
}


class Key(NamedTuple):
    section: str
    name: str
    read: Callable[[str], object]
    default: object
    protections: tuple[str, ...] = ()  # a partition's key that only these protections have


def keys() -> list[Key]:
    """A function, because the launcher sets the paths after this module may have been loaded."""
    protection = values.one_of(PROTECTIONS)
    engine = values.one_of(("apptainer", "podman"))
    enclosed = tuple(name for name, row in PROTECTIONS.items() if row.kind != "native")
    return [
        Key("cluster", "emulation", values.boolean, False),
        Key("guest", "image", values.path, f"{paths.LIB_DIR}/guest"),
        Key("guest", "sealed_image", values.path, f"{paths.LIB_DIR}/sealed"),
        Key("guest", "templates", values.path, f"{paths.DATA_DIR}/templates"),
        Key("guest", "qemu", values.path, "/usr/bin/qemu-system-x86_64"),
        Key("guest", "firmware", values.firmware, "/usr/share/ovmf/OVMF.fd"),
        Key("guest", "group", values.name, "slurm-tee"),
        Key("guest", "launch_as_root", values.boolean, False),
        Key("guest", "network", values.boolean, True),
        Key("guest", "ports", values.port_range, [61000, 61999]),
        Key("guest", "scratch", values.path, "/tmp"),
        Key("guest", "bind_private_memory", values.boolean, False),
        Key("guest", "join_timeout", values.whole(1, 86400), 300),
        Key("guest", "boot_timeout", values.whole(1, 86400), 60),
        Key("guest", "memory_base", values.size(1 << 30), 384),
        Key("guest", "memory_percent", values.whole(0, 100), 4),
        Key("placement", "stretch_time", values.boolean, True),
        Key("placement", "max_slowdown", values.factor, None),
        Key("placement", "refresh", values.whole(1, 3600), 10),
        Key("service", "url", values.url, "http://127.0.0.1:6828"),
        Key("service", "ca_file", values.path, ""),
        Key("service", "munge_socket", values.path, ""),
        Key("service", "user", values.name, "slurm"),
        Key("telemetry", "syscalls", values.one_of(("profiled", "all")), "profiled"),
        Key("telemetry", "spool_limit", values.whole(1, 10_000_000), 100_000),
        Key("partition", "protection", protection, REQUIRED),
        Key("partition", "epc", values.size(MAX_EPC_MIB), REQUIRED, ("sgx",)),
        Key("partition", "image", values.image, "", ("sgx",)),
        Key("partition", "engine", engine, "apptainer", enclosed),
        Key("partition", "engine_path", values.path, "", enclosed),
        Key("partition", "allowed_images", values.list_of(values.image_pattern), [], enclosed),
        Key("partition", "binds", values.list_of(values.path), [], enclosed),
        Key("level", "protections", values.list_of(protection), REQUIRED),
        Key("level", "sealed", values.boolean, False),
        Key("account", "minimum", values.lower_name, REQUIRED),
        Key("qos", "minimum", values.lower_name, REQUIRED),
    ]
