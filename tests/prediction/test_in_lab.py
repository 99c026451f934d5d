import json
import shlex

from prediction import known
from slurm_tee.model.predictor import error


def test_tee_profile_brings_a_jobs_page_loads_to_its_report(lab):
    pages = known.build(lab.folder())
    program = ("stream", 320, 3_000_000, 1)
    # Every page of a sweep is a load, whether the EPC is the lab's or the one counted here.
    true = known.true_loads(pages, program)
    script = f"srun {shlex.join(known.argv(pages, 'run', program))}"

    def profiled():
        job = lab.sbatch(script, "--tee-profile", "--mem=512M")
        assert (job.state, job.stderr) == ("COMPLETED", "")
        printed = lab.run(["stee", "report", "--json", "--wait=60", job.id], check=True).stdout
        [run] = json.loads(printed)["nodes"]
        observation = run["observation"]
        assert observation["profile"]["overhead_seconds"]["value"] > 0
        return observation["profile"]["page_loads"]["value"][str(128 << 20)]

    assert any(error(profiled(), true) < 1.8 for _ in range(3))


def test_a_user_profiles_against_the_sites_epc(lab):
    measured = json.loads(lab.run(["stee", "profile", "--json", "true"], check=True).stdout)
    assert measured["page_loads"] == {str(128 << 20): 0}
    assert [row["protection"] for row in measured["predictions"]] == ["sev-snp", "sgx"]
