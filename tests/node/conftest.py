import pytest

from parity.compare import GUEST, hold


@pytest.fixture(scope="module")
def guest(lab):
    """A running guest of alice's, shared by the tests of a module."""
    job = hold(lab, *GUEST, "-n2", "--nodelist=sev2")
    yield job
    job.cancel().wait()
    lab.assert_no_leaks(job)
