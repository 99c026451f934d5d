"""The settings that SCONE and Gramine are given."""

from harness import wait_for
from sgx.rig import SGX, gramine, scone_debug, srun

SHOW = "echo $SCONE_MODE ${SCONE_HEAP-no} ${SCONE_QUEUES-no}"


def test_heap_and_threads_follow_the_allocation_of_each_step(lab):
    script = f"""
        {SHOW}; cat $SCONE_CONFIG; echo $SCONE_CAS_ADDR $SCONE_LAS_ADDR
        srun -n2 sh -c '{SHOW}'
        SCONE_HEAP=1G SCONE_QUEUES=7 srun -n1 sh -c '{SHOW}'
        SCONE_CONFIG_ID=session/app srun -n1 sh -c '{SHOW} $SCONE_CONFIG_ID'"""
    env = {"SCONE_MODE": "auto", "SCONE_CAS_ADDR": "cas.invalid", "SCONE_LAS_ADDR": "las.invalid"}
    job = lab.sbatch(script, f"--tee-image={scone_debug(lab)}", "-n2", "--mem=400", env=env)
    assert job.stdout.splitlines() == [
        "hw 300M 2",
        *("Q 2", "e -1 0 0", "s -1 0 0", "e -1 1 0", "s -1 1 0"),
        "cas.invalid las.invalid",
        *["hw 150M 1"] * 2,
        "hw 1G 7",
        "hw no no session/app",
    ]


def test_a_signed_image_keeps_its_own_heap_and_threads(lab):
    assert srun(lab, SHOW, "--sensitivity=high").stdout == "hw no no\n"


def test_a_gramine_image_signed_for_production_serves_a_sensitive_job(lab):
    options = f"--tee-image={gramine(lab, debug=False)}", "--sensitivity=high"
    assert srun(lab, "echo $GRAMINE_MODE ${SCONE_HEAP-no}", *options).stdout == "sgx no\n"


def test_the_epc_is_read_from_sysfs_and_a_shortfall_is_told(lab):
    nodes = lab.folder()
    for name, mib in ("node0", 64), ("node1", 29.5):
        (nodes / name / "x86").mkdir(parents=True)
        (nodes / name / "x86/sgx_total_bytes").write_text(f"{int(mib * 2**20)}\n")
    with lab.covered("sgx1", "/sys/devices/system/node", by=nodes):
        job = lab.sbatch("true", *SGX)
    assert "has 93 MiB of EPC, but tee.conf says 128" in job.stderr
    assert job.observation()["platform"]["epc_bytes"] == 93.5 * 2**20


def test_a_job_larger_than_the_epc_is_warned_and_has_it_alone(lab):
    large = lab.run(["sbatch", "--parsable", "--tee=sgx", "--mem=1G", "--wrap=echo up; sleep 1000"])
    assert "larger than the 128 MiB of EPC" in large.stderr
    assert "will page: expected slowdown" in large.stderr
    running = lab.job(large.stdout.strip()).wait_for_output("up")
    neighbour = lab.submit("true", "--tee=sgx", "--mem=64")
    wait_for(lambda: neighbour.fields["Reason"] == "Resources", "the neighbour to be held back")
    # It waits for the EPC and nothing else.
    node = lab.node("sgx1")
    assert (node["CPUAlloc"], node["CPUTot"]) == ("1", "2")
    assert int(node["RealMemory"]) - int(node["AllocMem"]) > 1024
    running.cancel()
    assert neighbour.wait().state == "COMPLETED"
