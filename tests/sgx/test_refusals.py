"""Each refusal names its cause and runs nothing. The lab's fixture sees that no node is drained."""

import contextlib
import re

import pytest

from harness import write_script
from labkit.sgx import default_image
from sgx.rig import SGX, configured, gramine, refusal, scone_debug, srun, variant


def test_a_missing_image_fails_a_batch_job(lab):
    job = lab.sbatch("echo ran", "--tee-image=gone.sif")
    assert (job.state, job.stdout) == ("FAILED", "")
    assert f"can't read the image {job.folder}/gone.sif: No such file" in job.stderr
    lab.assert_no_leaks(job)


def test_an_image_that_only_root_can_read_is_refused(lab):
    image = lab.folder("root") / "secret.sif"
    image.touch(0o600)
    assert f"{image}: Permission denied" in refusal(lab, f"--tee-image={image}")


@pytest.mark.parametrize("name", ["--privileged", "two\nlines", ""])
def test_a_name_that_is_no_image_is_refused_at_submission(lab, name):
    assert "does not begin with -" in refusal(lab, f"--tee-image={name}")


def test_an_image_without_a_runtime_is_refused(lab):
    assert "neither SCONE nor Gramine" in refusal(lab, f"--tee-image={variant(lab, {})}")


@pytest.mark.parametrize("variable", ["SCONE_MODE=SIM", "GRAMINE_MODE=direct"])
def test_a_request_for_simulation_is_refused(lab, variable):
    assert f"{variable} asks for simulation" in refusal(lab, f"--export=ALL,{variable}")


def test_a_debug_image_for_a_sensitive_job_is_refused(lab):
    for image, remedy in (
        (scone_debug(lab), "scone-signer"),
        (gramine(lab, debug=True), "sgx.debug"),
    ):
        told = refusal(lab, f"--tee-image={image}", "--sensitivity=low")
        assert "is not signed for production" in told
        assert remedy in told


@contextlib.contextmanager
def minimum_for(lab, owner):
    # A minimum can be taken out only once it is none.
    with (
        lab.changed("tee.conf", append=f"[{owner}]\nminimum = none"),
        lab.changed("tee.conf", replace={"minimum = none": "minimum = low"}),
    ):
        yield


@contextlib.contextmanager
def idle_job(lab, *options):
    """Holds a debug image and has had no step. Gives a function that runs one from outside."""
    argv = ["salloc", "--no-shell", *SGX, f"--tee-image={scone_debug(lab)}", *options]
    job = lab.job(re.search(r"allocation (\d+)", lab.run(argv, check=True).stderr)[1])
    step = ["srun", f"--jobid={job.id}", "--overlap", "--gres=none"]
    yield lambda *more, **keywords: lab.run([*step, *more, "echo", "ran"], **keywords)
    job.cancel()
    job.wait()


def test_an_accounts_minimum_binds_a_step_whatever_its_variables(lab):
    with minimum_for(lab, "account clinic"):
        with idle_job(lab, "--account=clinic") as step:
            for done in step(), step(env={"SLURM_JOB_ACCOUNT": "physics"}):
                assert (done.stdout, "is not signed for production" in done.stderr) == ("", True)
        with idle_job(lab, "--account=physics") as step:
            assert step(env={"SLURM_JOB_ACCOUNT": "clinic"}).stdout == "ran\n"


def squeue_on_node(lab, script):
    squeue = lab.output(["sh", "-c", "command -v squeue"]).strip()
    return lab.covered("sgx1", squeue, by=write_script(lab.folder() / "squeue", script))


def test_no_step_runs_until_the_node_has_learnt_the_qos(lab):
    """This lab has no accounting, and so no QOS of its own."""
    with minimum_for(lab, "qos careful"), idle_job(lab) as step:
        with squeue_on_node(lab, "exit 1"):
            unknown = step()
        with squeue_on_node(lab, 'echo "${@: -1} Careful|physics"'):
            first = step()
        later = step()
    assert unknown.stdout == first.stdout == later.stdout == ""
    assert "can't tell whether the job's account or QOS has a minimum" in unknown.stderr
    assert all("is not signed for production" in done.stderr for done in (first, later))


def test_the_jobs_level_binds_every_step(lab):
    with idle_job(lab, "--sensitivity=high") as step:
        for done in step(), step("--sensitivity=none"):
            assert (done.stdout, "is not signed for production" in done.stderr) == ("", True)


def test_a_job_whose_level_rest_dropped_is_refused(lab):
    script = "#!/bin/sh\n#SBATCH --sensitivity=high\ntrue\n"
    before = lab.queue()
    assert lab.rest_submit(script, hold=True, partition="sgx")["errors"]
    assert lab.queue() <= before
    # Slurm 22.05 gives no reason, so show that neither the level nor the partition alone is one.
    assert lab.rest_submit(script, hold=True, partition="sev")["job_id"]
    assert lab.rest_submit("#!/bin/sh\ntrue\n", hold=True, partition="sgx")["job_id"]


def test_a_node_without_the_device_refuses_the_job(lab):
    device = lab.sandbox.path("/dev/sgx_enclave")
    hidden = device.rename(device.with_name("hidden"))
    try:
        assert "there is no SGX device" in refusal(lab)
    finally:
        hidden.rename(device)


def test_a_node_without_the_engine_says_to_install_it(lab):
    with configured(lab, engine_path="/nonexistent/engine"):
        assert "install the container engine" in refusal(lab)


def test_an_engine_that_runs_out_of_memory_points_to_the_jobs_limit(lab):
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


def test_a_site_that_limits_images_runs_only_those_it_allows(lab):
    allowed, other = scone_debug(lab), scone_debug(lab)
    link = allowed.with_name("link")
    link.symlink_to(other)
    patterns = f"{allowed.parent}/*, oci-archive:{allowed.parent}/*"
    with configured(lab, allowed_images=patterns, image=None):
        assert srun(lab, "echo ran", f"--tee-image={allowed}").stdout == "ran\n"
        for name in link, f"oci-archive:{allowed.parent}/../x.tar":
            assert "is not allowed in partition sgx" in refusal(lab, f"--tee-image={name}")
        assert "has no default image" in refusal(lab)
