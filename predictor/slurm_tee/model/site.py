"""The site's platforms, where there is a site."""

import dataclasses

from slurm_tee.config import load_applied
from slurm_tee.errors import UserError
from slurm_tee.model.features import Platform


def platforms() -> list[Platform]:
    """One for each kind of TEE partition, or none on a machine without a configuration."""
    try:
        site = load_applied()
    except (UserError, PermissionError):
        return []
    found = (
        Platform(partition["protection"], partition.get("epc") or None)
        for partition in site.partitions.values()
        if partition["protection"] != "none"
    )
    return list(dict.fromkeys(found))


def epc_sizes() -> list[float]:
    return sorted({platform.epc_mib for platform in platforms() if platform.epc_mib})


def completed(platform: Platform, sizes: list[float]) -> Platform:
    """An SGX platform whose EPC was not given has the site's, or the smallest of several."""
    if platform.protection == "sgx" and platform.epc_mib is None and sizes:
        return dataclasses.replace(platform, epc_mib=sizes[0])
    return platform
