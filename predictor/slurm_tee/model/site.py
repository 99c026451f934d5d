"""The site's platforms, where there is a site."""

import dataclasses

from slurm_tee.config import Site, load_applied
from slurm_tee.errors import UserError
from slurm_tee.model.features import Platform


def platform_of(site: Site, name: str) -> Platform:
    """A partition's. One that tee.conf doesn't list is plain."""
    row = site.partitions.get(name, {"protection": "none"})
    return Platform(row["protection"], row.get("epc"), emulated=site.cluster["emulation"])


def platforms() -> list[Platform]:
    """One for each kind of TEE partition, or none on a machine without a configuration."""
    try:
        site = load_applied()
    except (UserError, PermissionError):
        return []
    found = dict.fromkeys(platform_of(site, name) for name in site.partitions)
    return [platform for platform in found if platform.protection != "none"]


def epc_sizes() -> list[float]:
    return sorted({platform.epc_mib for platform in platforms() if platform.epc_mib})


def completed(platform: Platform, sizes: list[float]) -> Platform:
    """An SGX platform whose EPC was not given has the site's, or the smallest of several."""
    if platform.protection == "sgx" and platform.epc_mib is None and sizes:
        return dataclasses.replace(platform, epc_mib=sizes[0])
    return platform
