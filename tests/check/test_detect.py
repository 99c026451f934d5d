"""What `stee config detect` proposes is what `stee check` accepts."""

import subprocess

import pytest

from check.node import KVM, PLAIN_SITE

SLURM = "slurm/slurm.conf"


@pytest.fixture
def site(bare):
    bare.write(PLAIN_SITE | {"conf/tee.conf": "[guest]\ngroup = root\n"})
    return bare


def patch(node, text, *options):
    assert all(str(node.root) in line for line in text.split("\n") if line.startswith("+++"))
    command = ["patch", "-d", "/", "-p1", "--batch", *options]
    subprocess.run(command, input=text.encode(), check=True, stdout=subprocess.DEVNULL)


def adopt(node, *options):
    status, text, notes = node.stee("config", "detect", "--patch", *options)
    assert status == 0, notes
    patch(node, text)
    node.apply()
    return text, notes


def files(node):
    return {file.name: file.read_bytes() for file in (node.root / "slurm").iterdir()}


def test_it_prints_the_hardware_and_the_lines_of_each_file(site):
    site.monkeypatch.setenv("SLURMD_NODENAME", "amd01")
    before = files(site)
    status, text, _ = site.stee("config")
    assert status == 0
    assert {
        "# TEE: sev-snp, sev-es, sev, sgx, sme",
        "# NUMA: node0: CPUs 0-7, 4096 MiB; node1: CPUs 8-15, 4096 MiB",
        "# in place of line 2:",
        "NodeName=amd[01-08] CPUs=16 Gres=tee_asid:99",
        "PartitionName=amd Nodes=amd[01-08]",
        "NodeName=amd[01-08] Name=tee_asid Count=99 Flags=CountOnly",
        f"required {site.root}/lib/spank_tee.so",
        "[partition amd]",
        "protection = sev-snp",
    } <= set(text.split("\n"))
    assert files(site) == before


def test_its_patches_give_each_vendor_a_partition_and_can_be_undone(site):
    before = files(site)
    amd, _ = adopt(site, "--node=amd01")
    intel, _ = adopt(site, "--node=intel01", "--protection=sgx")
    assert "+epc = 65536M" in intel
    for name in ("amd08", "intel02", "cpu001", "head"):
        assert site.findings(name) == []
    assert "have these lines already" in site.stee("config", "detect", "--node=amd05")[2]
    patch(site, intel, "--reverse")
    patch(site, amd, "--reverse")
    assert files(site) == before


def test_what_the_site_has_is_kept(site):
    site.write(
        {
            SLURM: "GresTypes=gpu # cards\r\nPrologFlags=Serial\r\nTaskPlugin=task/none\r\n"
            "Prolog=/site/prolog\r\nInclude nodes.conf\r\nPartitionName=amd Nodes=ALL",
            "slurm/nodes.conf": "NodeName=DEFAULT Gres=gpu:2\nNodeName=n1 \\\n CPUs=4 # Gres=x\n",
            "slurm/job_submit.lua": "-- the site's\n",
        }
    )
    _, notes = adopt(site, "--node=n1")
    after = files(site)
    assert after["slurm.conf"].startswith(
        b"GresTypes=gpu,tee_asid # cards\r\nPrologFlags=Serial,Contain\r\n"
        b"TaskPlugin=task/cgroup\r\nProlog=/site/prolog\r\n"
    )
    assert b"Nodes=ALL\nPartitionName=amd-sev-snp Nodes=n1\n" in after["slurm.conf"]
    assert after["nodes.conf"].endswith(b" CPUs=4 Gres=gpu:2,tee_asid:99 # Gres=x\n")
    assert after["job_submit.lua"] == b"-- the site's\n"
    assert "by hand: call the filter" in notes
    assert site.findings("n1") == []


def test_a_site_that_offers_less_epc_gets_that_size_in_tee_conf_too(site):
    site.replace(SLURM, "intel[01-04]", "intel[01-04] Gres=tee_epc:1000")
    assert "+epc = 1000M" in adopt(site, "--node=intel01", "--protection=sgx")[0]
    assert site.findings("intel01") == []


def test_a_slurm_that_takes_one_prolog_keeps_the_sites(site):
    site.replace("usr/sbin/slurmd", "24.11.5", "22.05.8")
    site.replace(SLURM, "NodeName=cpu", "Prolog=/site/prolog\nNodeName=cpu")
    text, notes = adopt(site, "--node=amd01")
    assert "+Prolog=" not in text
    assert "by hand: start /site/prolog with" in notes


def test_an_older_generation_draws_on_its_own_key_slots(site):
    site.replace(f"{KVM}/sev_snp", "Y", "N")
    site.replace("sys/fs/cgroup/misc.capacity", "sev_es 99\n")
    text, _ = adopt(site, "--node=amd01")
    assert "Gres=tee_asid:907" in text
    assert "+protection = sev\n" in text


def test_qemu_and_firmware_are_found_where_red_hat_keeps_them(bare):
    bare.write(PLAIN_SITE | {"usr/libexec/qemu-kvm": "", "usr/share/edk2/ovmf/OVMF.amdsev.fd": ""})
    bare.remove("usr/bin/qemu-system-x86_64", "usr/share/ovmf")
    text, _ = adopt(bare, "--node=amd01")
    assert "+qemu = /usr/libexec/qemu-kvm\n+firmware = /usr/share/edk2/ovmf/OVMF.amdsev" in text


def test_emulation_is_proposed_only_on_request_and_never_over_real_partitions(site):
    assert "emulation" not in adopt(site, "--node=amd01")[0]
    site.remove("sys", "dev")
    site.replace("proc/cpuinfo", " sme")
    status, _, errors = site.stee("config", "detect", "--node=cpu001")
    assert (status, "has no TEE turned on" in errors) == (1, True)
    status, _, errors = site.stee("config", "detect", "--node=cpu001", "--emulate")
    assert (status, "would end the protection" in errors) == (1, True)


def test_an_unknown_node_is_named(site):
    assert "has no node amd09" in site.stee("config", "detect", "--node=amd09")[2]
