"""Real programs give the same results in a guest."""

import random

import pytest

from labkit.layout import VENV
from labkit.sgx import APPTAINER, default_image
from parity.compare import GUEST, NATIVE, outcome

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

TRAIN = """
import lightgbm, numpy
x = numpy.random.RandomState(1).randint(0, 100, (2000, 8)).astype(float)
data = lightgbm.Dataset(x, x[:, 0] * x[:, 1] + x[:, 2])
settings = dict(objective="regression", deterministic=True, force_row_wise=True, verbose=-1)
lightgbm.train(settings | dict(num_threads=2), data, 20).save_model("model.txt")
"""
MAKEFILE = "p: main.o a.o b.o\n\t$(CC) -o $@ $^\n"
SNAKEFILE = """
rule count:
    input: "reversed.txt"
    output: "count.txt"
    localrule: True
    shell: "wc -c <{input} >{output}"

rule reverse:
    input: "reference.fa"
    output: "reversed.txt"
    shell: "rev {input} >{output}; echo ${{SLURM_TEE_KIND-native}} >where"
"""
TOOLS = {
    "bwa and samtools": (
        """bwa index reference.fa 2>/dev/null
        bwa mem -t2 reference.fa reads.fa 2>/dev/null | samtools sort -@2 -o sorted.bam 2>/dev/null
        samtools index sorted.bam; samtools flagstat sorted.bam""",
        "300 + 0 mapped",
    ),
    "blastn": (
        """makeblastdb -in reference.fa -dbtype nucl -out db/ref >/dev/null
        blastn -db db/ref -query reads.fa -outfmt 6; rm -r db""",
        "read299\tchr1\t100.000",
    ),
    "LightGBM": (f"{VENV}/bin/python train.py; grep -c ^Tree= model.txt", "20"),
    "make": ("make -s -j2; ./p; make", "5\nmake: 'p' is up to date."),
}


def inputs(lab):
    chance = random.Random(3)
    genome = "".join(chance.choices("ACGT", k=50_000))
    starts = [chance.randrange(len(genome) - 100) for _ in range(300)]
    files = {
        "reference.fa": f">chr1\n{genome}\n",
        "reads.fa": "".join(f">read{n}\n{genome[at : at + 100]}\n" for n, at in enumerate(starts)),
        "train.py": TRAIN,
        "Makefile": MAKEFILE,
        "main.c": '#include <stdio.h>\nint a(), b();\nint main() { printf("%d\\n", a() + b()); }',
        "a.c": "int a(void) { return 2; }",
        "b.c": "int b(void) { return 3; }",
        "Snakefile": SNAKEFILE,
    }
    folder = lab.folder()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_gives_the_same_results(lab, name):
    script, expected = TOOLS[name]
    native, guest = (
        outcome(lab.submit(f"set -eo pipefail\n{script}", *where, "-c2", cwd=inputs(lab)).wait(600))
        for where in (NATIVE, GUEST)
    )
    assert guest == native
    assert guest["state"] == "COMPLETED"
    assert expected in guest["stdout"]


def test_a_container_runs_in_the_script(lab):
    if not APPTAINER.exists():
        pytest.skip("Apptainer is not installed; contrib/setup needs micromamba for it")
    script = (
        f"{APPTAINER} --silent exec {default_image(lab.paths)} sh -c 'ls /; id -un; wc -c reads.fa'"
    )
    native, guest = (
        outcome(lab.submit(script, *where, cwd=inputs(lab)).wait(600)) for where in (NATIVE, GUEST)
    )
    assert guest == native
    assert (guest["state"], guest["stdout"].split()[-3]) == ("COMPLETED", "alice")


def test_snakemake_needs_only_the_option(lab):
    results = {}
    for extra in [], ["slurm_extra='--tee=sev'"]:
        folder = inputs(lab)
        argv = [VENV / "bin/snakemake", "--executor=slurm", "--jobs=1", "--slurm-no-account"]
        # The lab has no accounting database.
        argv += ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=2"]
        argv += ["--seconds-between-status-checks=2", "--default-resources", "mem_mb=600", *extra]
        lab.run(argv, cwd=folder, timeout=800, check=True)
        where = (folder / "where").read_text().strip()
        results[where] = [(folder / name).read_text() for name in ("reversed.txt", "count.txt")]
    assert results["sev"] == results["native"]
