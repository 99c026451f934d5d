"""The second-degree regression of Akram et al., as a model that can be chosen instead of ours.

It takes memory and native time, the two of the paper's features whose values are published.
"""

import json

from slurm_tee.errors import UserError
from slurm_tee.model.costs import cost_model
from slurm_tee.model.features import FieldError, Job, Platform
from slurm_tee.model.predictor import PRIOR_FILE, Prediction


def table_name(platform: Platform) -> str:
    """The regression knows nothing of platforms, so each has coefficients of its own."""
    family = cost_model(platform).family
    return "sev-local" if family == "sev" and platform.numa == "local" else family


def inputs(job: Job) -> tuple[float, float]:
    if job.native_seconds is None:
        raise FieldError("native_seconds", "is missing, and the paper's regression needs it")
    return job.mem_mib / 1024, job.native_seconds


class Paper:
    def __init__(self) -> None:
        self._tables = json.loads(PRIOR_FILE.read_bytes())["paper"]

    def revise(self, ours: Prediction, platform: Platform, job: Job) -> Prediction:
        """Replaces the slowdown. The start-up stays ours, since the regression has none."""
        table = self._tables.get(table_name(platform))
        if table is None:
            raise UserError(f"the paper measured no {table_name(platform)} platform")
        gib, seconds = inputs(job)
        terms = (1, gib, seconds, gib * gib, gib * seconds, seconds * seconds)
        value = max(1.0, sum(c * t for c, t in zip(table["coefficients"], terms, strict=True)))
        outside = gib > table["most_gib"] or seconds > table["most_seconds"]
        return ours._replace(
            slowdown=value,
            low=value * table["low"],
            high=value * table["high"],
            basis="paper",
            extrapolating=outside,
            notes=("Memory or time is beyond what was measured.",) if outside else (),
        )
