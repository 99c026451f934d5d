"""The filter in a real slurmctld. Jobs are held, so that no guest boots."""

import re

import pytest

SCRIPT = "#!/bin/sh\n{}\ntrue\n"


def held(lab, *options):
    return lab.submit("true", "--hold", *options)


def refusal(lab, *argv, stdin=""):
    before = lab.queue()
    done = lab.run(argv, stdin=stdin, timeout=60)
    assert done.returncode != 0
    assert lab.queue() == before
    return done.stderr


def update(lab, job, *changes):
    return lab.run(["scontrol", "update", f"JobId={job.id}", *changes]).returncode == 0


def gres(job):
    return re.sub("gres[:/]", "", job.fields.get("TresPerNode", ""))


@pytest.mark.parametrize(
    ("options", "partition", "reserved"),
    [
        (["--tee=SEV"], "sev", "tee_asid:1"),
        (["--sensitivity=high"], "sev", "tee_asid:1"),
        (["-p", "sev"], "sev", "tee_asid:1"),
        (["-p", "plain,sev", "--tee=sev-es"], "sev", "tee_asid:1"),
        (["-p", "sev", "--gres=none"], "sev", "tee_asid:1"),
        (["--tee=sgx", "--mem=100"], "sgx", "tee_epc:100"),
        (["--tee=none"], "plain", ""),
        ([], "plain", ""),
    ],
)
def test_a_job_gets_its_partition_and_gres(lab, options, partition, reserved):
    job = held(lab, *options)
    assert (job.fields["Partition"], gres(job)) == (partition, reserved)


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        (["--mem=1000"], "MinMemoryNode", "1424M"),
        (["--mem-per-cpu=500", "-c2"], "MinMemoryCPU", "712M"),
        (["--mem-per-cpu=500", "-n2"], "MinMemoryCPU", "712M"),
        ([], "MinMemoryCPU", "917M"),
        (["--exclusive", "--mem-per-cpu=3000"], "MinMemoryCPU", "3312M"),
        (["--mem=0"], "MinMemoryNode", "0"),
        (["-N1-2", "-n2"], "NumNodes", "1-1"),
    ],
)
def test_a_guest_job_gets_one_node_and_the_guests_memory(lab, options, field, value):
    assert held(lab, "-p", "sev", *options).fields[field] == value


def test_a_tee_partition_can_be_the_default(lab):
    swap = {" Default=YES": "", "PartitionName=sev ": "PartitionName=sev Default=YES "}
    with lab.changed("slurm.conf", replace=swap):
        job = held(lab, "--mem=1000")
        assert (gres(job), job.fields["MinMemoryNode"]) == ("tee_asid:1", "1424M")


def test_the_users_own_gres_is_kept(lab):
    more = {"GresTypes=": "GresTypes=scratch,", "Gres=tee_asid:15": "Gres=tee_asid:15,scratch:9"}
    with lab.changed("slurm.conf", replace=more):
        job = held(lab, "-p", "sev", "--gres=scratch:2")
        assert gres(job) == "scratch:2,tee_asid:1"
        assert update(lab, job, "Gres=scratch:3")
        assert gres(job) == "scratch:3,tee_asid:1"
        job.cancel().wait()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--sensitivity=secret"], "choose from none, low, medium, high"),
        (["--sensitivity=restricted"], "--sensitivity=none|low|medium|high"),
        (["--tee=sev", "-p", "plain"], "choose with -p from sev"),
        (["--tee=none", "-p", "sev"], "choose with -p from plain"),
        (["-p", "sgx", "-N2"], "only one node"),
        (["-p", "sgx", "-w", "sev1,sev2"], "only one node"),
        (["-p", "sgx", "-n2", "--ntasks-per-node=1"], "only one node"),
        (["-p", "plain", ":", "-p", "sev"], "heterogeneous"),
    ],
)
@pytest.mark.parametrize("command", ["sbatch", "srun", "salloc"])
def test_a_refusal_reaches_the_user(lab, command, options, words):
    program = [] if command == "sbatch" else ["true"]
    assert words in refusal(lab, command, "--hold", *options, *program, stdin=SCRIPT.format(""))


def test_tasks_that_no_one_node_can_hold_are_spread(lab):
    job = held(lab, "-p", "sev", "-n4", "--mem-per-cpu=500")
    assert [job.fields[name] for name in ("NumNodes", "MinMemoryCPU")] == ["2-2", "712M"]
    assert not update(lab, job, "NumNodes=1")


@pytest.mark.parametrize("option", ["--gpus=1", "--gres=gpu:1", "--gpus-per-node=1"])
def test_gpus_are_refused(lab, option):
    with lab.changed("slurm.conf", replace={"GresTypes=": "GresTypes=gpu,"}):
        assert "GPUs can't be used" in refusal(lab, "sbatch", "-p", "sev", option, "--wrap=true")


def test_the_line_on_stderr_leaves_parsable_and_quiet_alone(lab):
    argv = ["sbatch", "--hold", "-p", "sev", "--wrap=true"]
    parsable = lab.run([*argv, "--parsable"], check=True)
    assert parsable.stdout.strip().isdigit()
    assert re.fullmatch(r"sbatch: tee: partition sev \(.*NOT PROTECTED.*\n", parsable.stderr)
    quiet = lab.run([*argv, "--quiet"], check=True)
    assert quiet.stdout + quiet.stderr == ""


def test_the_owner_cannot_update_the_protection_away(lab):
    job = held(lab, "-p", "sev", "--mem=1000")
    for change in ["Partition=plain", "Partition=sev,plain", "Gres=tee_asid:0", "NumNodes=2"]:
        assert not update(lab, job, change)
    for change in ["Gres=", "Gres=none", "NumNodes=1-2", "MinMemoryNode=1424", "NumTasks=2"]:
        update(lab, job, change)
        fields = job.fields
        assert (fields["Partition"], gres(job)) == ("sev", "tee_asid:1")
        assert (fields["NumNodes"], fields["MinMemoryNode"]) == ("1-1", "1424M")
    assert update(lab, job, "JobName=other", "MinMemoryNode=2000")
    assert job.fields["MinMemoryNode"] == "2464M"
    assert not update(lab, held(lab), "Partition=sev")


def test_rest_cannot_drop_a_directive_unnoticed(lab):
    script = SCRIPT.format("#SBATCH --tee=sev")
    before = lab.queue()
    assert lab.rest_submit(script, hold=True)["errors"]
    assert lab.queue() == before
    job = lab.job(lab.rest_submit(script, hold=True, partition="sev")["job_id"])
    assert (gres(job), job.fields["MinMemoryCPU"]) == ("tee_asid:1", "917M")


def test_a_dropped_directive_beats_its_variable_on_the_node_too(lab):
    def rest(directive, variable):
        script = SCRIPT.format(f"#SBATCH --sensitivity={directive}")
        environment = {"SLURM_TEE_SENSITIVITY": variable}
        if lab.slurm_version >= (23, 11):
            environment = [f"SLURM_TEE_SENSITIVITY={variable}"]
        return lab.rest_submit(script, environment=environment)

    assert rest("high", "none")["errors"]
    # A plain node refuses a job whose variable says high.
    assert lab.job(rest("none", "high")["job_id"]).wait().state == "COMPLETED"


@pytest.mark.debian13
def test_scrontab_cannot_drop_a_directive_unnoticed(lab):
    table = lab.folder() / "table"
    with lab.changed("slurm.conf", append="ScronParameters=enable"):
        for directives in ["--tee=sev", "--tee=sev -p sev", "-p sev"]:
            before = lab.queue()
            table.write_text(f"#SCRON {directives}\n0 0 29 2 * true\n")
            lab.run(["scrontab", table])
            jobs = [lab.job(id) for id in lab.queue() - before]
            assert [gres(job) for job in jobs] == ["tee_asid:1"] * len(jobs)
            assert jobs or "--tee" in directives
            lab.run(["scrontab", "-r"], check=True)
