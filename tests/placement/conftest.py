import pytest

from filter.controller import LUAS
from placement.rig import Rig


@pytest.fixture(params=LUAS)
def rig(request, tmp_path):
    with Rig(request.param, tmp_path) as rig:
        yield rig.apply()
