import pytest

from parity.compare import GUEST, hold


@pytest.fixture(scope="module")
def guest(lab):
    """A running guest of alice's, shared by the tests of a module."""
    with lab.shared(hold, *GUEST, "-n2", "--nodelist=sev2") as job:
        yield job
