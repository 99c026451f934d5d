"""Slurm's files: the hooks, and the counts against what the node really has."""

from slurm_tee import paths
from slurm_tee.check.subject import Findings, Subject, error, warning
from slurm_tee.config.protections import GRES
from slurm_tee.config.slurm_setup import GUARD, NEEDS, PLUGIN, SlurmSetup

_DETECT = "`stee config detect` prints the lines"


def _plugstack(slurm: SlurmSetup) -> Findings:
    listings = slurm.listings()
    if not listings:
        yield error(
            "plugin-unlisted",
            f"{slurm.path('plugstack.conf')} does not list {PLUGIN}",
            f"add `required {paths.LIB_DIR}/{PLUGIN}`",
        )
    for listing in listings:
        if not listing.required:
            yield error(
                "plugin-optional",
                f"{listing.line} makes the plugin optional, so a job that it refuses runs anyway",
                "change `optional` to `required`",
            )
    for again in listings[1:]:
        yield error(
            "plugin-twice", f"{again.line} lists the plugin a second time", "remove that line"
        )


def _settings(slurm: SlurmSetup) -> Findings:
    for need in NEEDS:
        if not slurm.meets(need):
            yield (error if need.essential else warning)(
                need.finding,
                f"{need.key} is not set as slurm-tee needs, so {need.consequence}",
                f"set {need.key}={slurm.mended(need)} in {slurm.path(need.file)}",
            )
    if slurm.has("PrologFlags", "RunInJob"):
        yield error(
            "run-in-job",
            "with PrologFlags=RunInJob, Slurm runs no plugin's prolog or epilog",
            f"replace RunInJob with Contain in {slurm.file}",
        )
    # Slurm's default has no memory in it before 23.11.
    given = slurm.value("SelectTypeParameters")
    if given and "memory" not in given.lower():
        yield warning(
            "memory-untracked",
            f"with SelectTypeParameters={given}, Slurm can give out more memory than a node has, "
            "and a guest's can't be swapped",
            f"use a form with memory, such as CR_Core_Memory, in {slurm.file}",
        )


def _scripts(subject: Subject) -> Findings:
    slurm, guard = subject.slurm, f"{paths.LIBEXEC_DIR}/{GUARD}"
    if subject.partitions and not slurm.has_guard():
        yield error(
            "prolog-guard",
            "no Prolog runs the guard and fails with it, so without the plugin this node would "
            "run jobs unprotected",
            f"set Prolog={guard} in {slurm.file}, or start your Prolog with `{guard} || exit 1`",
        )
    if slurm.is_controller(subject.node) and not slurm.calls_filter():
        yield error(
            "filter-uncalled",
            f"{slurm.path('job_submit.lua')} does not call slurm-tee's filter",
            f"copy {paths.DATA_DIR}/examples/job_submit.lua there, or add its calls to yours",
        )


def _gres(subject: Subject, kind: str, name: str) -> Findings:
    slurm, node = subject.slurm, subject.node
    listed, counted = slurm.gres_count(node, name), slurm.gres_conf_count(node, name)
    if not listed or not slurm.has("GresTypes", name):
        yield error("gres-missing", f"{slurm.file} gives {node} no GRES {name}", _DETECT)
        return
    if counted is not None and counted < listed:
        yield error(
            "gres-disagrees",
            f"{slurm.gres_line(node, name)} gives {node} {counted} of {name}, "
            f"and slurm.conf {listed}",
            "make the two the same",
        )
    real = min(filter(None, map(subject.machine.capacity, subject.real(kind))), default=None)
    if real and listed > real:
        yield error(
            "gres-too-high",
            f"Slurm gives out {listed} of {name} on {node}, which has {real}",
            f"set it to {real} in slurm.conf and gres.conf",
        )
    for partition, row in subject.partitions.items():
        if kind == "sgx" and row.get("epc", listed) != listed:
            yield warning(
                "epc-differs",
                f"tee.conf gives partition {partition} {row['epc']} MiB of EPC, "
                f"and slurm.conf gives {node} {listed}",
                "make the two the same; nodes of another size need a partition of their own",
            )


def check(subject: Subject) -> Findings:
    yield from _plugstack(subject.slurm)
    yield from _settings(subject.slurm)
    yield from _scripts(subject)
    for kind, name in GRES.items():
        if subject.partitions and subject.protections(kind):
            yield from _gres(subject, kind, name)
    for name, row in subject.site.partitions.items():
        if name not in subject.slurm.partitions and row["protection"] != "none":
            yield warning(
                "partition-gone",
                f"Slurm has no partition {name}; under a new name it would be a plain one",
                "rename or remove it in tee.conf too, and run `stee config apply`",
            )
