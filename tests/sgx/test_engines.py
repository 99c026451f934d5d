"""What each engine has to give a job."""

import shutil

import pytest

from harness import wait_for
from labkit.sgx import APPTAINER, default_image
from sgx.rig import NOTICE, SGX, needs_apptainer, refusal, scone_debug, srun


def test_a_job_runs_in_the_default_image_as_its_user_and_in_its_cgroup(lab, engine):
    script = """
        cat /etc/lab-image; echo; enclave; echo $(id -un):$(id -gn) $SLURM_TEE_KIND ~bob
        touch ~/made "$(dirname $PWD)/lost" /lost 2>&1 | grep -c Read-only
        echo ready; sleep 1000"""
    job = lab.submit(script, "--tee=sgx", user="bob").wait_for_output("ready")
    home = lab.output(["sh", "-c", "echo ~bob"]).strip()
    assert job.stdout.splitlines() == [
        (default_image(lab.paths) / "etc/lab-image").read_text(),
        "mapped a stand-in for the SGX device",
        f"bob:bob sgx {home}",
        "2",
        "ready",
    ]
    lab.output(["rm", f"{home}/made"])
    assert job.stderr.count(NOTICE) == 1
    assert "NOT PROTECTED" in job.stderr

    listing = lab.output(["ps", "-ww", "-eo", "user:9,cgroup:999,args"]).splitlines()
    parts = [line for line in listing if any(n in line for n in ("--hold", "conmon", "Apptainer"))]
    assert parts
    assert all(line.startswith("bob ") and f"/job_{job.id}/tee" in line for line in parts)
    assert "Permission denied" in lab.run(["head", "-c1", "/dev/sgx_enclave"], user="bob").stderr

    job.cancel().wait()
    lab.assert_no_leaks(job)


def test_an_odd_name_stays_a_name(lab, engine):
    name = "-v $(touch hit); 'a', \"b\""
    image = scone_debug(lab, name)
    folder = image.parent / 'work, "x" $y'
    folder.mkdir()
    done = srun(lab, "ls /opt; pwd", f"--tee-image=../{name}", cwd=folder)
    assert done.stdout == f"scone\n{folder}\n", done.stderr
    assert not list(image.parent.rglob("hit"))


def test_a_damaged_image_is_refused_in_the_engines_words(lab, engine):
    folder = lab.folder()
    (folder / "bad.sif").write_text("no image\n" * 100)
    told = refusal(lab, "--tee-image=bad.sif", cwd=folder)
    assert f"{engine} could not start the image {folder}/bad.sif:\n" in told
    assert "gave no reason" not in told


@pytest.fixture(scope="module")
def packed(lab):
    """A folder with i.tar and i.sif, of an image with variables that is in Podman's store too."""
    folder = lab.folder()
    script = """set -e
        tar -C "$0" -c . | podman import -c ENV=OWN=image -c ENV=SCONE_HEAP=1G - localhost/lab:1
        podman save -o i.tar localhost/lab:1
        podman system migrate  # ends its helper process"""
    lab.run(["bash", "-c", script, scone_debug(lab)], cwd=folder, check=True)
    if APPTAINER.exists():
        build = [APPTAINER, "build", "--mksquashfs-args=-noD -noF", "i.sif", "docker-archive:i.tar"]
        lab.run(build, cwd=folder, check=True)
    yield folder
    shutil.rmtree(lab.paths.live / "home/alice/.local/share/containers")


def test_files_and_references_bring_their_variables(lab, engine, packed):
    names = {"apptainer": ["i.sif"], "podman": ["i.tar", "localhost/lab:1"]}
    script = "enclave; echo $OWN $SCONE_HEAP; OWN=script srun printenv OWN"
    for name in names[engine]:
        job = lab.sbatch(script, "--mem=1G", f"--tee-image={name}", cwd=packed, env={"OWN": "job"})
        assert job.stdout.splitlines()[1:] == ["image 1G", "script"], job.stderr
        lab.assert_no_leaks(job)


@pytest.mark.slow
@needs_apptainer
def test_each_engine_converts_the_others_file(lab, engine, packed):
    name = {"apptainer": f"docker-archive:{packed}/i.tar", "podman": "i.sif"}[engine]
    done = srun(lab, "ls /opt", "--mem=1G", f"--tee-image={name}", cwd=packed)
    assert done.stdout == "scone\n", done.stderr


def test_a_killed_supervisor_takes_the_engine_along_and_fails_the_job(lab, engine):
    script = "echo ready; until [ -e stop ]; do sleep 0.1; done"
    job = lab.submit(script, *SGX).wait_for_output("ready")

    def processes(pattern):
        return lab.run(["pgrep", "-f", pattern], root=True).stdout.split()

    lab.output(["kill", "-KILL", processes(f"/supervisor {job.id}$")[0]])
    wait_for(lambda: not processes("enter --hold|conmon"), "the engine to end")
    (job.folder / "stop").touch()
    assert job.wait().state == "FAILED"
    assert "supervisor was killed" in job.stderr
    lab.assert_no_leaks(job)
