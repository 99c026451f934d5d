"""Predictions over HTTP, and the learning behind them."""

import logging
import time
from itertools import islice
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import Body, HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import Counter, Histogram
from pydantic import BaseModel, ConfigDict, Field, create_model

from slurm_tee.errors import UserError
from slurm_tee.model import imports, site
from slurm_tee.model.costs import platform_name
from slurm_tee.model.history import Past, Workload
from slurm_tee.model.inputs import INPUTS, REQUIRED, features
from slurm_tee.model.learner import Learner
from slurm_tee.model.paper import Paper
from slurm_tee.model.predictor import Model, error, site_file
from slurm_tee.paths import present
from slurm_tee.publish import publish

if TYPE_CHECKING:
    from slurm_tee.service.app import Service

MAX_BATCH = 10_000
_REFIT_SECONDS = 600
_STEP = 10_000
_REREAD = 1_000_000
log = logging.getLogger(__name__)

_fields: dict[str, Any] = {
    name: (
        (float | str if entry.parse else str) | None,
        Field(... if name in REQUIRED else None, description=entry.about),
    )
    for name, entry in INPUTS.items()
}
if TYPE_CHECKING:
    Question = BaseModel
else:
    Question = create_model(
        "Question",
        __config__=ConfigDict(strict=True, extra="forbid"),
        model=(Literal["site", "prior", "paper"], "site"),
        **_fields,
    )


class Answer(BaseModel):
    slowdown: float = Field(description="Of the run itself, without the start-up.")
    low: float = Field(description="With `high`, a 90% interval.")
    high: float
    basis: Literal["prior", "site", "paper"]
    startup_seconds: float
    startup_high: float
    total_seconds: float | None = Field(description="Start-up and run, given a native time.")
    extrapolating: bool
    notes: list[str]


def learner_of(service: "Service") -> Learner:
    """The service's one learner, whichever part asks first."""
    state = service.app.state
    if not hasattr(state, "learner"):
        file = site_file(service.state_dir)
        try:
            state.learner = Learner(Model.load(file) if present(file) else Model.prior())
        except UserError as problem:
            log.error("%s; starting from the prior", problem)
            state.learner = Learner(Model.prior())
    learner: Learner = state.learner
    return learner


class Learning:
    """Feeds the learner from the store, and scores each prediction before learning from its run."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._learner = learner_of(service)
        # Earlier runs are read again at each start, and must not be scored again.
        self._scored = service.store.last_sequence()
        self._sequence = max(0, self._scored - _REREAD)
        self._refit_due = 0.0
        self._errors = Histogram(
            "stee_prediction_error_ratio",
            "max(predicted/actual, actual/predicted), for protected runs that have a native pair.",
            ["platform"],
            buckets=(1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30),
            registry=service.registry,
        )
        self._misses = Counter(
            "stee_prediction_interval_misses",
            "Those of these runs that fell outside their 90% interval.",
            ["platform"],
            registry=service.registry,
        )
        for platform in site.platforms():
            self._errors.labels(platform_name(platform))
            self._misses.labels(platform_name(platform))

    def step(self) -> None:
        """Short, even with a long store to catch up on, so that the service can stop at once."""
        taken = 0
        for sequence, observation in islice(self._service.store.since(self._sequence), _STEP):
            self._sequence, taken = sequence, taken + 1
            known = self._learner.observe(observation)
            if known and sequence > self._scored:
                self._score(*known)
        if taken < _STEP and time.monotonic() >= self._refit_due:
            self._refit_due = time.monotonic() + _REFIT_SECONDS
            self._refit()

    def _score(self, workload: Workload, run: Past) -> None:
        if run.native or not (natives := workload.partners(run)):
            return
        actual = run.seconds / median(natives)
        predicted = self._learner.predict_workload(workload, run.platform)
        name = platform_name(run.platform)
        self._errors.labels(name).observe(error(predicted.slowdown, actual))
        self._misses.labels(name).inc(not predicted.low <= actual <= predicted.high)

    def _refit(self) -> None:
        before = self._learner.model
        verdicts = self._learner.refit(imports.load(self._service.state_dir).site)
        if self._learner.model is not before:
            publish(site_file(self._service.state_dir), self._learner.model.dump())
            for verdict in verdicts:
                log.info("%s", verdict.describe())


def install(service: "Service") -> None:
    learning, learner = Learning(service), learner_of(service)
    service.every(1, "learn", learning.step)
    prior, paper, epc_sizes = Model.prior(), Paper(), site.epc_sizes()

    def answer(question: Question, place: str = "") -> dict[str, Any]:
        given = vars(question)
        try:
            platform, job = features(given)
            platform = site.completed(platform, epc_sizes)
            model = learner.model if given["model"] == "site" else prior
            prediction = model.predict(platform, job)
            if given["model"] == "paper":
                prediction = paper.revise(prediction, platform, job)
        except UserError as problem:
            raise HTTPException(422, f"{place}{problem}") from None
        return prediction.as_json(job.native_seconds)

    # Async, since the hop to a thread would take longer than the prediction.
    @service.app.post("/v1/predict", response_model=Answer)
    async def predict(question: Question) -> JSONResponse:
        """One job's slowdown. A size or a time is a number (MiB, seconds) or text, as in Slurm."""
        return JSONResponse(answer(question))

    @service.app.post("/v1/predict/batch", response_model=list[Answer])
    def predict_batch(
        questions: Annotated[list[Question], Body(max_length=MAX_BATCH, fail_fast=True)],
    ) -> JSONResponse:
        """Many at once, answered in order. One bad question refuses them all."""
        return JSONResponse([answer(q, f"item {i}: ") for i, q in enumerate(questions)])
