"""Draws held-out predictions against measurements."""

from collections.abc import Sequence
from pathlib import Path

from slurm_tee.errors import UserError
from slurm_tee.model.evaluation import OURS, Case


def draw(cases: Sequence[Case], file: Path) -> None:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
    except ImportError:
        raise UserError("plots need matplotlib; install it, or slurm-tee[plot]") from None
    columns = min(2, len(cases))
    rows = -(-len(cases) // columns)
    figure = Figure(figsize=(5 * columns, 4.5 * rows), layout="constrained")
    for index, case in enumerate(cases, 1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", yscale="log")
        ours, ends = case.predicted[OURS], (case.actual.min(), case.actual.max())
        axes.plot(ends, ends, color="black", linewidth=0.8)
        axes.vlines(case.actual, case.low, case.high, alpha=0.25, label="90% interval")
        axes.plot(case.actual, ours, "o", markersize=4, label=OURS)
        axes.plot(case.actual, case.predicted["paper"], "x", markersize=4, label="paper")
        axes.set(title=case.name, xlabel="measured slowdown", ylabel="predicted, held out")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(FormatStrFormatter("%g"))
            axis.set_minor_formatter(NullFormatter())
        axes.legend()
    try:
        figure.savefig(file)
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
