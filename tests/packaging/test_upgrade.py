"""Changes under a running job. test_guide.py does the same with real packages."""

import re
import shutil

JOB = """
echo started
until [ -e upgraded ]; do sleep 0.2; done
srun printenv SLURM_TEE_KIND
echo stepped
until [ -e parted ]; do sleep 0.2; done
srun true || echo refused
"""


def reinstall(*files):
    """As a package manager does: new files take the old ones' names."""
    for file in files:
        shutil.copy2(file, f"{file}.new")
        shutil.move(f"{file}.new", file)


def test_a_running_job_outlasts_a_new_configuration_image_and_programs(lab):
    job = lab.submit(JOB, "--tee=sev")
    job.wait_for_output("started")
    paths = lab.paths
    reinstall(*paths.libexec_dir.iterdir(), paths.lib_dir / "spank_tee.so")
    reinstall(*(paths.lib_dir / "guest").iterdir())
    changes = {"emulation = yes": "emulation = no", "firmware = default": "image = /gone"}
    with lab.changed("tee.conf", replace=changes):
        lab.restart(job.node)
        (job.folder / "upgraded").touch()
        job.wait_for_output("stepped")

    admit = [paths.libexec_dir / "node", "admit", f"job={job.id}", "step=7", "protocol=0"]
    assert "parts of different releases" in lab.output(admit, node=job.node)

    # As if the job had begun under a release with another protocol.
    record = paths.run_dir(job.node) / f"job-{job.id}/record"
    record.write_text(re.sub(r"(?m)^protocol=.*", "protocol=0", record.read_text()))
    (job.folder / "parted").touch()
    job.wait()
    assert (job.state, job.stdout) == ("COMPLETED", "started\nsev\nstepped\nrefused\n")
    assert "the job began under a release of slurm-tee" in job.stderr
    lab.assert_no_leaks(job)
