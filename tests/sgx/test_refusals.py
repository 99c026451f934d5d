"""Each refusal names its cause and runs nothing. The lab's fixture sees that no node is drained."""

import pytest

from labkit.sgx import default_image
from sgx.rig import SGX, configured, gramine, refusal, scone_debug, srun, variant


def test_a_missing_image_fails_a_batch_job(lab):
    job = lab.sbatch("echo ran", "--tee-image=gone.sif")
    assert (job.state, job.stdout) == ("FAILED", "")
    assert f"can't read the image {job.folder}/gone.sif: No such file" in job.stderr
    lab.assert_no_leaks(job)


def test_an_image_that_only_root_can_read(lab):
    image = lab.folder("root") / "secret.sif"
    image.touch(0o600)
    assert f"{image}: Permission denied" in refusal(lab, f"--tee-image={image}")


@pytest.mark.parametrize("name", ["--privileged", "two\nlines", ""])
def test_a_name_that_is_no_image_is_refused_at_submission(lab, name):
    assert "does not begin with -" in refusal(lab, f"--tee-image={name}")


def test_an_image_without_a_runtime(lab):
    assert "neither SCONE nor Gramine" in refusal(lab, f"--tee-image={variant(lab, {})}")


@pytest.mark.parametrize("variable", ["SCONE_MODE=SIM", "GRAMINE_MODE=direct"])
def test_a_request_for_simulation(lab, variable):
    assert f"{variable} asks for simulation" in refusal(lab, f"--export=ALL,{variable}")


def test_a_debug_image_for_a_sensitive_job(lab):
    for image, remedy in (
        (scone_debug(lab), "scone-signer"),
        (gramine(lab, debug=True), "sgx.debug"),
    ):
        told = refusal(lab, f"--tee-image={image}", "--sensitivity=low")
        assert "is not signed for production" in told
        assert remedy in told


def test_a_debug_image_for_an_account_with_a_minimum(lab):
    # A minimum can be taken out only once it is none.
    with (
        lab.changed("tee.conf", append="[account clinic]\nminimum = none"),
        lab.changed("tee.conf", replace={"minimum = none": "minimum = low"}),
    ):
        told = refusal(lab, f"--tee-image={scone_debug(lab)}", "--account=clinic", "--export=NONE")
    assert "is not signed for production" in told


def test_a_missing_device(lab):
    device = lab.sandbox.path("/dev/sgx_enclave")
    hidden = device.rename(device.with_name("hidden"))
    try:
        assert "there is no SGX device" in refusal(lab)
    finally:
        hidden.rename(device)


def test_a_missing_engine(lab):
    with configured(lab, engine_path="/nonexistent/engine"):
        assert "install the container engine" in refusal(lab)


def test_an_engine_that_runs_out_of_memory(lab):
    greedy = lab.folder() / "engine"
    greedy.write_text("#!/bin/sh\nexec dd if=/dev/zero of=/dev/null bs=400M count=1\n")
    greedy.chmod(0o755)
    with configured(lab, engine_path=greedy):
        assert "must fit in the job's --mem" in refusal(lab)


def test_a_step_can_not_change_the_image(lab):
    script = f"srun --tee-image={scone_debug(lab)} echo ran; srun --tee-image=$1 echo same"
    job = lab.sbatch(script, *SGX, args=[default_image(lab.paths)])
    assert job.stdout == "same\n"
    assert "is not the job's image" in job.stderr


def test_a_site_that_limits_images_and_has_no_default(lab):
    allowed, other = scone_debug(lab), scone_debug(lab)
    link = allowed.with_name("link")
    link.symlink_to(other)
    patterns = f"{allowed.parent}/*, oci-archive:{allowed.parent}/*"
    with configured(lab, allowed_images=patterns, image=None):
        assert srun(lab, "echo ran", f"--tee-image={allowed}").stdout == "ran\n"
        for name in link, f"oci-archive:{allowed.parent}/../x.tar":
            assert "is not allowed in partition sgx" in refusal(lab, f"--tee-image={name}")
        assert "has no default image" in refusal(lab)
