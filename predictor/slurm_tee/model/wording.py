"""A prediction, for people."""

from slurm_tee.model.features import Platform
from slurm_tee.model.predictor import Prediction

_BASES = {
    "prior": "the shipped prior",
    "site": "this site's runs",
    "paper": "the paper's regression",
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"


def describe(platform: Platform, prediction: Prediction, native_seconds: float | None) -> str:
    epc = f" with {platform.epc_mib:g} MiB of EPC" if platform.epc_mib else ""
    slowdown, low, high = map(figure, prediction[:3])
    lines = [
        f"{platform.protection}{epc}: {slowdown}x native (90% interval {low}x to {high}x), "
        f"{'extrapolating ' if prediction.extrapolating else ''}from {_BASES[prediction.basis]}"
    ]
    if prediction.startup_seconds:
        line = f"Start-up adds about {figure(prediction.startup_seconds)} s"
        if native_seconds:
            total = prediction.total_seconds(native_seconds)
            line += f": {figure(total)} s in all, or {figure(total / native_seconds)}x native"
        lines.append(f"{line}.")
    return "\n  ".join([*lines, *prediction.notes])
