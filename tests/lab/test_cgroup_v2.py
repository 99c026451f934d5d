"""The lab on a host as Debian installs it, whatever this machine is like."""

import pytest

from harness import host
from labkit import install
from labkit.layout import VENV, Layout, default_name


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_lab_works_under_systemd_and_leaves_no_cgroup(tmp_path):
    name = f"{default_name()}-v2"
    paths = Layout(f"{name}-test")
    paths.root.mkdir(parents=True, exist_ok=True)
    install.install(paths)  # Here, since compiling under emulation takes minutes.
    output = host.run(
        f"""
        test "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs
        cd {paths.source}
        SLURM_TEE_LAB={name} {VENV}/bin/pytest -q --tb=short tests/lab/test_cluster.py \\
            -k 'streams or confined or outlives or sees_a_running_job'
        test ! -e /sys/fs/cgroup/slurm-tee-lab-{paths.name}
        """,
        tmp_path,
    )
    assert "4 passed" in output
