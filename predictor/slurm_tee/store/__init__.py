"""The observations that the service has taken, in SQLite or MariaDB."""

import os
import threading
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from slurm_tee.observation import Observation
from slurm_tee.paths import service_dir
from slurm_tee.store.connect import open_database
from slurm_tee.store.schema import observations

_PAGE = 2000
_column = observations.c


def default_database() -> str:
    return os.environ.get("STEE_DATABASE") or f"{service_dir()}/observations.db"


class Store:
    """Safe to share between threads. One process writes; any number may read."""

    def __init__(self, database: str) -> None:
        self.engine = open_database(database)
        # One writer at a time, so that sequence numbers become visible in order.
        self._writing = threading.Lock()

    def close(self) -> None:
        self.engine.dispose()

    def add(self, batch: Sequence[Observation]) -> list[Observation]:
        """Stores all of the batch or none of it, and returns the part that was new."""
        fresh = {observation.id: observation for observation in batch}
        with self._writing, self.engine.begin() as connection:
            for known in connection.scalars(sa.select(_column.id).where(_column.id.in_(fresh))):
                del fresh[known]
            if fresh:
                connection.execute(observations.insert(), [_row(o) for o in fresh.values()])
        return list(fresh.values())

    def last_sequence(self) -> int:
        """The number of the newest observation, or 0."""
        with self.engine.connect() as connection:
            return int(connection.scalar(sa.select(sa.func.max(_column.sequence))) or 0)

    def since(self, sequence: int = 0) -> Iterator[tuple[int, Observation]]:
        """Each observation after that number, with its own, in order and in constant memory."""
        query = sa.select(_column.sequence, _column.body).order_by(_column.sequence).limit(_PAGE)
        while True:
            with self.engine.connect() as connection:
                page = connection.execute(query.where(_column.sequence > sequence)).all()
            if not page:
                return
            for number, body in page:
                yield number, Observation.model_validate_json(body)
            sequence = page[-1].sequence

    def of_job(self, job: int, task: int | None, uid: int | None) -> list[Observation]:
        """The runs of a job, or of a task of that array, newest first. No uid means anyone's."""
        query = sa.select(_column.body).order_by(_column.ended_at.desc())
        if task is None:
            query = query.where(_column.job_id == job)
        else:
            query = query.where(_column.array_id == job, _column.array_task == task)
        if uid is not None:
            query = query.where(_column.uid == uid)
        with self.engine.connect() as connection:
            return [Observation.model_validate_json(body) for body in connection.scalars(query)]


def _row(observation: Observation) -> dict[str, object]:
    job = observation.job
    return {
        "id": observation.id,
        "job_id": job.id,
        "array_id": job.array_id,
        "array_task": job.array_task,
        "uid": job.uid,
        "ended_at": job.ended_at,
        "body": observation.model_dump_json(exclude_none=True),
    }
