import pytest

from sgx.rig import ENGINES, configured


@pytest.fixture(scope="module", params=ENGINES)
def engine(lab, request):
    with configured(lab, request.param):
        yield request.param
