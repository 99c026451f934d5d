"""--tee-image on an SEV partition."""

import pytest

from labkit.sgx import APPTAINER
from sgx.rig import NOTICE, configured, needs_apptainer, scone_debug, variant

SCRIPT = """
    uname -r; echo $SLURM_TEE_KIND ${SCONE_MODE-no} ${SCONE_HEAP-no}; cat /etc/which
    srun -n2 readlink /proc/self/ns/mnt | uniq | grep -cxF $(readlink /proc/self/ns/mnt)
    trap 'ls /etc/which >after; exit 3' TERM; echo ready; sleep 1000 & wait"""


def run_in_guest(lab, image):
    """Returns the line of settings. The image has to outlast a signal to all processes."""
    options = "--tee=sev", f"--tee-image={image}", "--sensitivity=high", "-n2", "--mem=400"
    job = lab.submit(SCRIPT, *options).wait_for_output("ready")
    job.cancel("--full", "--signal=TERM").wait()
    kernel, settings, *rest = job.stdout.splitlines()
    assert kernel != lab.output(["uname", "-r"]).strip()
    assert rest == ["mine", "1", "ready"]
    assert (job.folder / "after").read_text() == "/etc/which\n"
    assert NOTICE not in job.stderr
    lab.assert_no_leaks(job)
    return settings


def test_a_scone_image_runs_in_the_guest_without_an_enclave(lab):
    image = scone_debug(lab)
    (image / "etc/which").write_text("mine\n")
    with configured(lab, "podman"):
        assert run_in_guest(lab, image) == "sev sim 300M"


@pytest.mark.slow
@needs_apptainer
def test_a_sif_file_without_a_runtime_runs_in_the_guest(lab):
    root = variant(lab, {"etc/which": b"mine\n"})
    lab.run([APPTAINER, "build", f"{root}.sif", root], check=True)
    with configured(lab, "apptainer"):
        assert run_in_guest(lab, f"{root}.sif") == "sev no no"


@pytest.mark.slow
def test_a_missing_image_runs_nothing_in_the_guest(lab):
    job = lab.sbatch("echo ran", "--tee=sev", "--tee-image=gone.sif")
    assert (job.state, job.stdout) == ("FAILED", "")
    assert f"can't read the image {job.folder}/gone.sif" in job.stderr
