"""The packages, and docs/administration.md command by command on a cluster that never saw them."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from labkit.layout import CACHE, CHECKOUT
from labkit.sandbox import wait_for

from . import cluster

pytestmark = [pytest.mark.slow, pytest.mark.debian13, pytest.mark.timeout(1500)]

PARTS = ["slurm-tee", *(f"slurm-tee-{part}" for part in ("guest", "node", "plugin", "predictor"))]
JOB = "echo started; until [ -e upgraded ]; do sleep 0.2; done; srun printenv SLURM_TEE_KIND"


def guide():
    """Each section's blocks of commands."""
    sections = (CHECKOUT / "docs/administration.md").read_text().split("\n## ")
    blocks = {s.partition("\n")[0]: re.findall(r"(?s)```sh\n(.*?)```", s) for s in sections}
    return {title: commands for title, commands in blocks.items() if commands}


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of Debian packages, and the clean root, which are made side by side."""
    tree = tmp_path_factory.mktemp("checkout")
    output("rsync", "-rlp", "--exclude=.git", "--filter=:- .gitignore", f"{CHECKOUT}/", tree)
    with ThreadPoolExecutor() as pool:
        root = pool.submit(cluster.clean_root)
        (commands,) = guide()["Build"]
        output("bash", "-ec", commands, cwd=tree, env=cluster.ENV)
        return tree / "packages", root.result()


def next_release(packages, folder, change=lambda script: script):
    """The same packages under a later version."""
    folder.mkdir()
    for package in packages.glob("*.deb"):
        tree = folder / package.stem
        output("dpkg-deb", "--raw-extract", package, tree)
        control, preinst = tree / "DEBIAN/control", tree / "DEBIAN/preinst"
        control.write_text(control.read_text().replace("-1+slurm", "-2+slurm"))
        preinst.write_text(change(preinst.read_text()))
        output("dpkg-deb", "-Znone", "--build", tree, folder)
        shutil.rmtree(tree)


def plain_job_runs(site):
    job = site.run("srun printenv SLURM_JOB_ID", user="alice").stdout.split()[-1]
    assert site.path(f"/shared/prolog-{job}").exists()


def upgrade_under_a_job(site, packages):
    job = site.run(f"sbatch --parsable --tee=sev -o job.out --wrap='{JOB}'", user="alice")
    next_release(packages, site.path("/shared/next"))
    next_release(
        packages, site.path("/shared/apart"), lambda s: s.replace("protocol=", "protocol=9")
    )

    def prints(text):
        ended = not site.run("squeue --noheader").stdout
        printed = site.run("cat job.out", check=False).stdout
        assert text in printed or not ended, printed + site.journal()
        return text in printed

    wait_for(lambda: prints("started"), "the job", 300)

    refused = site.run("apt-get -y install ./apart/*.deb", check=False)
    assert refused.returncode != 0
    assert "can't take over job" in refused.stdout
    assert "-2+slurm" not in site.run("dpkg-query --show 'slurm-tee*'").stdout
    site.run("apt-get -y install ./next/*.deb && stee config apply && touch upgraded")
    assert "-1+slurm" not in site.run("dpkg-query --show 'slurm-tee*'").stdout
    wait_for(lambda: prints("\nsev\n"), "a step after the upgrade", 300)
    return job.stdout.split()[-1]


def test_an_administrator_installs_uses_upgrades_and_removes_it(built, tmp_path):
    packages, root = built
    steps = guide()
    del steps["Build"]
    with cluster.running(root, tmp_path) as site:

        def follow(title):
            return [site.run(commands).stdout for commands in steps.pop(title)]

        def slurms_files():
            return site.run("grep -r '' /etc/slurm | sort").stdout

        site.run("useradd --create-home alice; apt-get update")
        plain_job_runs(site)
        before = slurms_files()

        shutil.copytree(packages, site.path("/shared/packages"))
        follow("Install")
        assert slurms_files() == before
        assert "--tee" not in site.run("sbatch --help").stdout
        states = "systemctl show --value -p ActiveState,UnitFileState stee-serve stee-forward"
        assert set(site.run(states).stdout.split()) == {"inactive", "disabled"}
        for page in ("man1/stee.1", "man5/tee.conf.5", "man7/slurm-tee.7"):
            assert site.path(f"/usr/share/man/{page}.gz").exists()

        # The guide's one change for a machine without the hardware.
        steps["Configure"][0] = steps["Configure"][0].replace("detect", "detect --emulate")
        follow("Configure")
        report, job = follow("Check")
        assert "memory encryption is NOT active" in report
        assert "errors: 0, warnings: 2" in report
        assert job.endswith("NOT PROTECTED: this cluster only emulates sev-snp\nemulated\n")
        plain_job_runs(site)

        follow("Reports and predictions")
        job_id = upgrade_under_a_job(site, packages)
        wait_for(
            lambda: (
                "emulated" in site.run(f"stee report {job_id}", user="alice", check=False).stdout
            ),
            "the job's report",
            300,
        )
        early = site.run("dpkg --remove --force-depends slurm-tee-plugin", check=False)
        assert "Slurm still uses the lines above" in early.stdout
        assert "--tee" in site.run("sbatch --help").stdout

        follow("Remove")
        assert steps == {}
        assert slurms_files() == before
        left = site.run("find /usr /run/slurm-tee -path '*slurm[-_]tee*' -o -name 'stee*'")
        cache = "/run/slurm-tee/qemu-capabilities-emulated"  # until the next boot
        assert left.stdout.split() == ["/run/slurm-tee", cache]
        plain_job_runs(site)


def test_the_plugin_is_tied_to_its_slurm_release(built):
    release = re.search(r"\d+\.\d+", output("slurmd", "-V"))[0]
    (plugin,) = built[0].glob("slurm-tee-plugin_*.deb")
    depends = output("dpkg-deb", "--field", plugin, "Depends")
    assert f"slurm-wlm-basic-plugins (>= {release})" in depends
    assert f"slurm-wlm-basic-plugins (<< {release}.999)" in depends


def test_rpmbuild_puts_the_same_files_in_the_same_packages(built, tmp_path):
    def essence(paths):
        kept = (path.lstrip(".").removesuffix(".gz") for path in paths)
        return {path for path in kept if not re.search(r"/doc/|__pycache__|/python3/|-id/", path)}

    # Unoptimized, to be quick; and the build dependencies are not in an RPM database here.
    options = ["--nodeps", "--define=optflags -O0", "--define=_binary_payload w1.zstdio"]
    kernel = max((CACHE / "kernel").glob("*.deb"), default="")
    env = os.environ | {"GUEST_KERNEL": str(kernel)}
    output(CHECKOUT / "contrib/packaging/build", "rpm", tmp_path, *options, env=env)
    for name in PARTS:
        (deb,), (rpm,) = built[0].glob(f"{name}_*.deb"), tmp_path.glob(f"{name}-[0-9]*.rpm")
        listings = [output("dpkg-deb", "-c", deb), output("rpm", "-qplv", rpm)]
        in_deb, in_rpm = (essence(re.findall(r"(?m)^-.* (\S+)$", text)) for text in listings)
        assert in_deb
        assert in_rpm == in_deb
        assert "can't take over job" in output("rpm", "-qp", "--scripts", rpm)
    assert "slurm < " in output("rpm", "-qp", "--requires", *tmp_path.glob("*-plugin-*.rpm"))
