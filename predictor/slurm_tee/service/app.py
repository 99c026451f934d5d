"""Puts the service together from its parts."""

import asyncio
import contextlib
import importlib
import logging
import pkgutil
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter
from sqlalchemy.exc import DBAPIError

from slurm_tee import __version__
from slurm_tee.errors import UserError
from slurm_tee.service import auth, limits, parts
from slurm_tee.service.munge import Munge
from slurm_tee.store import Store

log = logging.getLogger(__name__)


class Service:
    """What the parts share."""

    def __init__(self, store: Store, state_dir: Path, munge_socket: str = "") -> None:
        self.store = store
        self.state_dir = state_dir
        self.registry = CollectorRegistry()
        self.app = FastAPI(
            title="slurm-tee",
            version=__version__,
            lifespan=self._lifespan,
            # These two pages would load scripts from another site. /openapi.json stays.
            docs_url=None,
            redoc_url=None,
        )
        self.app.add_middleware(auth.Authentication, signer=Munge(munge_socket))
        self.app.add_middleware(limits.BodyLimit)
        self.app.add_exception_handler(RequestValidationError, limits.invalid_request)
        self.app.add_exception_handler(DBAPIError, _database_failed)
        self._periodic: list[tuple[str, float, Callable[[], object]]] = []
        self._failures = Counter(
            "stee_task_failures",
            "Runs of the service's periodic tasks that ended in an error.",
            ["task"],
            registry=self.registry,
        )
        for module in pkgutil.iter_modules(parts.__path__):
            importlib.import_module(f"{parts.__name__}.{module.name}").install(self)

    def every(self, seconds: float, name: str, work: Callable[[], object]) -> None:
        """Calls `work` in a thread, at the start and then that long after each call ends."""
        self._failures.labels(name)
        self._periodic.append((name, seconds, work))

    async def _repeat(self, name: str, seconds: float, work: Callable[[], object]) -> None:
        while True:
            try:
                await asyncio.to_thread(work)
            except Exception as error:
                self._failures.labels(name).inc()
                unforeseen = not isinstance(error, UserError)
                log.error(
                    "%s failed, and will be tried again: %s", name, error, exc_info=unforeseen
                )
            await asyncio.sleep(seconds)

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._repeat(*entry)) for entry in self._periodic]
        yield
        for task in tasks:
            task.cancel()


async def _database_failed(_: Request, error: Exception) -> JSONResponse:
    # The outer error quotes the statement, and so users' jobs.
    log.error("the database failed: %s", error.__cause__)
    return JSONResponse({"detail": "the service's database failed; its log says why"}, 503)
