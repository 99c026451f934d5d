"""Takes observations from nodes, once each however often they are sent."""

import asyncio
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from prometheus_client import Counter
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from slurm_tee.observation import Observation
from slurm_tee.service.app import Service
from slurm_tee.service.auth import require_node
from slurm_tee.service.causes import causes
from slurm_tee.service.job_metrics import JobMetrics

MAX_BATCH = 1000

_batch: TypeAdapter[list[Observation]] = TypeAdapter(
    Annotated[list[Observation], Field(max_length=MAX_BATCH)]
)
_BATCH_SCHEMA = {
    "type": "array",
    "maxItems": MAX_BATCH,
    "items": {"$ref": "#/components/schemas/Observation"},
}


class Taken(BaseModel):
    new: int
    repeated: int


def install(service: Service) -> None:
    metrics = JobMetrics(service.registry)
    repeats = Counter(
        "stee_repeated_observations",
        "Observations that arrived again, and were ignored.",
        registry=service.registry,
    )

    def take(body: bytes) -> Taken:
        try:
            batch = _batch.validate_json(body)
        except ValidationError as error:
            raise HTTPException(422, causes(error.errors())) from None
        new = service.store.add(batch)
        for observation in new:
            metrics.count(observation)
        repeats.inc(len(batch) - len(new))
        return Taken(new=len(new), repeated=len(batch) - len(new))

    # We read the body ourselves, since FastAPI would parse it before asking who sent it.
    @service.app.post(
        "/v1/observations",
        dependencies=[Depends(require_node)],
        openapi_extra={"requestBody": {"content": {"application/json": {"schema": _BATCH_SCHEMA}}}},
    )
    async def submit_observations(request: Request) -> Taken:
        """Stores the whole batch durably, or none of it."""
        return await asyncio.to_thread(take, await request.body())
