"""Fixtures and markers for all tests. See docs/development.md."""

import fcntl
import os
import platform

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402
from harness.host import Host  # noqa: E402
from labkit import cluster, layout  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    on_debian_12 = platform.freedesktop_os_release().get("VERSION_ID") == "12"
    for item in items:
        for fixture in {"lab", "host"}.intersection(item.fixturenames):
            item.add_marker(fixture)
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="slow; run tests/run --slow"))
        if item.get_closest_marker("debian13") and on_debian_12:
            item.add_marker(pytest.mark.skip(reason="needs Debian 13; run tests/run --slow"))


@pytest.fixture(scope="session")
def lab():
    """A running lab of the tests' own. A second test run in this checkout waits for it."""
    if os.geteuid() != 0:
        pytest.fail("the lab needs root; start the tests with tests/run")
    paths = layout.Layout(f"{layout.default_name()}-test")
    with open(layout.CACHE / f"{paths.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cluster.down(paths)
        try:
            yield Lab(cluster.up(paths))
        finally:
            cluster.down(paths)


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """What the checks in harness/host_checks.py saw in the emulated host, by name."""
    return Host(tmp_path_factory.mktemp("host"))


@pytest.fixture(autouse=True)
def _tidy_lab(request):
    """Keeps one test's leftovers from the next, and shows the lab's log if it fails."""
    if "lab" not in request.fixturenames:
        yield
        return
    lab = request.getfixturevalue("lab")
    if getattr(request.node, "execution_count", 1) > 1:  # a second try
        lab.renew_shared()
    earlier = lab.queue()
    read = {log: log.stat().st_size for log in lab.paths.logs.iterdir()}
    yield
    for log in sorted(lab.paths.logs.iterdir()):
        if news := log.read_bytes()[read.get(log, 0) :][-4000:]:
            # The call's report is made by now. pytest adds to it only sections named "teardown".
            request.node.add_report_section("teardown", log.name, news.decode(errors="replace"))
    lab.tidy(keep=earlier)
