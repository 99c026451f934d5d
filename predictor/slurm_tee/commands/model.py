"""Import measurements, and fit, evaluate and plot the slowdown model."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_tee.errors import UserError
from slurm_tee.paths import present, service_dir

if TYPE_CHECKING:
    from slurm_tee.model.evaluation import Case
    from slurm_tee.model.learner import Learner

_FILES = "CSV files or folders of them, in the layout of Akram et al. or in the site's"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, about: str, work: object) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=about, description=about)
        sub.set_defaults(work=work)
        return sub

    keep = action("import", "keep measurements for later fits and evaluations", _import)
    keep.add_argument("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    keep.add_argument("--replace", action="store_true", help="forget the earlier imports")
    fit = action("fit", "refit now, and adopt the result if it is better on held-out runs", _fit)
    fit.add_argument("--output", type=Path, metavar="FILE", help="default: the site's model")
    evaluate = action("evaluate", "print held-out error and interval coverage", _evaluate)
    evaluate.add_argument("--plot", type=Path, metavar="IMAGE", help="draw the plot too")
    plot = action("plot", "draw held-out predictions against measurements", _plot)
    plot.add_argument(
        "--output", type=Path, default="predictions.png", metavar="IMAGE", help="PNG, SVG or PDF"
    )
    for sub in (evaluate, plot):
        sub.add_argument(
            "files",
            nargs="*",
            type=Path,
            metavar="FILE",
            help=f"{_FILES} (default: the imported ones and the site's jobs)",
        )
        sub.add_argument(
            "--page-loads",
            type=Path,
            metavar="FILE",
            help="a table of workload and page_loads, for the published SGX runs",
        )
    for sub in (fit, evaluate):
        sub.add_argument("--json", action="store_true", help="print JSON")
    for sub in (fit, evaluate, plot):
        sub.add_argument("--database", metavar="FILE|URL", help="as for stee serve")


def run(args: argparse.Namespace) -> int:
    args.work(args)
    return 0


def _import(args: argparse.Namespace) -> None:
    from slurm_tee.model import imports

    new = imports.read(args.files)
    old = imports.Measurements([], []) if args.replace else imports.load(service_dir())
    both = old.joined(new)
    imports.save(service_dir(), both)
    for kind, before, after in zip(both._fields, old, both, strict=True):
        if after:
            print(f"{kind} runs: {len(after) - len(before)} new, {len(after)} in all")


def _learner(database: str | None, model_file: Path | None = None) -> "Learner":
    """With every observation in the store, if there is a store."""
    from slurm_tee.model.learner import Learner
    from slurm_tee.model.predictor import Model
    from slurm_tee.store import Store, default_database

    learner = Learner(Model.prior())
    if model_file and present(model_file):
        learner.model = Model.load(model_file)
    where = database or default_database()
    if "://" in where or present(Path(where)):
        store = Store(where)
        for _, observation in store.since():
            learner.observe(observation)
        store.close()
    elif database:
        raise UserError(f"{database} does not exist")
    return learner


def _fit(args: argparse.Namespace) -> None:
    from slurm_tee.model import imports
    from slurm_tee.model.predictor import site_file
    from slurm_tee.publish import publish

    file = args.output or site_file()
    learner = _learner(args.database, file)
    verdicts = learner.refit(imports.load(service_dir()).site)
    publish(file, learner.model.dump())
    if args.json:
        print(json.dumps([verdict._asdict() for verdict in verdicts]))
        return
    for verdict in verdicts:
        print(verdict.describe())
    if not verdicts:
        print("The site has no pair of native and protected runs yet, so the model stays as it is.")


def _cases(args: argparse.Namespace) -> list["Case"]:
    from slurm_tee.model import evaluation, imports, published

    theirs, ours = imports.read(args.files) if args.files else imports.load(service_dir())
    if args.database or not args.files:
        ours.extend(_learner(args.database).pairs())
    if args.page_loads:
        theirs.extend(published.profiled(theirs, args.page_loads))
    cases = [*evaluation.of_published(theirs), *evaluation.of_site(ours)]
    if not cases:
        raise UserError(
            "nothing to hold out: that takes runs of two workloads or users on one platform; "
            "name CSV files, or import them"
        )
    return cases


def _evaluate(args: argparse.Namespace) -> None:
    cases = _cases(args)
    runs, covered = sum(len(case.actual) for case in cases), sum(case.covered() for case in cases)
    summaries = [case.summary() for case in cases]
    if args.plot:
        from slurm_tee.model.plot import draw

        draw(cases, args.plot)
    if args.json:
        print(json.dumps({"cases": summaries, "runs": runs, "coverage": covered / runs}))
        return
    print("Error is max(predicted / actual, actual / predicted).")
    for case in summaries:
        print(f"\n{case['case']}: {case['runs']} runs, held out by {case['held_out']}")
        print(f"  {'':12}{'median':>9}{'geo. mean':>11}{'90th pct':>11}{'worst':>11}")
        for name, errors in case["errors"].items():
            print(f"  {name:10}" + "".join(f"{error:11.2f}" for error in errors.values()))
        print(f"  The 90% intervals cover {case['coverage']:.0%}.")
    print(f"\nIn all, the 90% intervals cover {covered} of {runs} runs ({covered / runs:.0%}).")


def _plot(args: argparse.Namespace) -> None:
    from slurm_tee.model.plot import draw

    draw(_cases(args), args.output)
    print(f"wrote {args.output}")
