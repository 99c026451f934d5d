"""The store, on real SQLite and MariaDB."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from service.samples import ALICE, BOB, SEV, observation
from slurm_tee.errors import UserError
from slurm_tee.observation import Observation
from slurm_tee.store import Store, schema


@pytest.fixture
def store(database):
    with closing(Store(database)) as store:
        yield store


def everything(store):
    return [o for _, o in store.since()]


def test_the_migrations_give_todays_schema(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_an_observation_comes_back_unchanged_after_reopening(store, database):
    name = "'); DROP TABLE observations; -- \\ %s \0 \N{DNA DOUBLE HELIX} 実験"
    original = observation(2**32 - 1, SEV, job={"name": name, "uid": 2**32 - 2})
    store.add([original])
    with closing(Store(database)) as again:
        assert again.of_job(2**32 - 1, None, 2**32 - 2) == [original]


def test_an_observation_of_the_first_format_still_opens():
    stored = Observation.model_validate_json(Path(__file__).with_name("format-1.json").read_text())
    assert stored.guest.exit_reasons.value["pause"] == 100


def test_repeats_are_dropped_within_and_between_batches(store):
    a, b, c = map(observation, (1, 2, 3))
    assert store.add([a, b, a]) == [a, b]
    assert store.add([b, c]) == [c]
    assert store.add([]) == []
    assert everything(store) == [a, b, c]


def test_one_of_many_simultaneous_senders_wins(store):
    batch = [observation(n) for n in range(50)]
    with ThreadPoolExecutor(8) as pool:
        assert sum(map(len, pool.map(store.add, [batch] * 8))) == 50


def test_reading_resumes_after_a_sequence_number_across_pages(store):
    store.add([observation(1)])
    mark = store.last_sequence()
    store.add([observation(n) for n in range(2, 2500)])
    assert [o.job.id for _, o in store.since(mark)] == list(range(2, 2500))


def test_a_job_is_found_by_id_array_task_and_owner(store):
    task = observation(11, job={"array_id": 10, "array_task": 0})
    reused = observation(11, job={"uid": BOB, "ended_at": 1_900_000_000})
    store.add([task, reused])
    assert store.of_job(11, None, None) == [reused, task]
    assert store.of_job(11, None, ALICE) == store.of_job(10, 0, ALICE) == [task]
    assert store.of_job(10, 0, BOB) == store.of_job(10, 1, None) == []


def test_a_database_from_a_later_release_is_left_alone(store, database):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(UserError, match="later release"):
        Store(database)


def test_only_the_owner_can_read_an_sqlite_store(tmp_path):
    with closing(Store(str(tmp_path / "db"))) as store:
        store.add([observation(1)])
        assert {os.stat(file).st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_database_that_cannot_be_used_gets_a_message_without_the_password(tmp_path):
    (tmp_path / "notes").write_text("These are notes, and by no means a database.")
    for location, cause in [
        (str(tmp_path / "notes"), "not a database"),
        ("postgresql://me:secret@/x", "mariadb://"),
        (f"mariadb://me:secret@/x?unix_socket={tmp_path}/absent", "Can't connect"),
    ]:
        with pytest.raises(UserError, match=cause) as raised:
            Store(location)
        assert "secret" not in str(raised.value)
