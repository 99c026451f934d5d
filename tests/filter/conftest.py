import pytest

from filter.controller import LUAS, Controller


@pytest.fixture(params=LUAS)
def bare(request, tmp_path):
    """A controller that has never had a policy."""
    with Controller(request.param, tmp_path) as controller:
        yield controller


@pytest.fixture
def ctld(bare):
    return bare.apply()
