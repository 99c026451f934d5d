import pytest

from service import rig as rigs


@pytest.fixture(scope="package")
def munge_socket():
    with rigs.munged() as socket:
        yield socket


@pytest.fixture(scope="package")
def new_mariadb():
    with rigs.mariadb() as create:
        yield create


@pytest.fixture(params=["sqlite", "mariadb"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "observations.db")
    return request.getfixturevalue("new_mariadb")()


@pytest.fixture
def rig(tmp_path, munge_socket):
    with rigs.Rig(tmp_path, munge_socket) as rig:
        yield rig


@pytest.fixture(scope="module")
def served(tmp_path_factory, munge_socket):
    """A running service that a file's tests share, each with job ids of its own."""
    with rigs.Rig(tmp_path_factory.mktemp("served"), munge_socket) as rig:
        rig.serve()
        yield rig
