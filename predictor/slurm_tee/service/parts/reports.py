"""Shows users their own jobs."""

from typing import Annotated

from fastapi import Depends, HTTPException, Path
from fastapi.responses import PlainTextResponse

from slurm_tee import report
from slurm_tee.report import text
from slurm_tee.service.app import Service
from slurm_tee.service.auth import Caller, is_administrator

JobId = Annotated[
    str, Path(pattern=r"^[0-9]{1,10}(_[0-9]{1,10})?$", description="Such as 4711, or 4711_3.")
]


def install(service: Service) -> None:
    def find(uid: Caller, job: JobId) -> report.Report:
        number, _, task = job.partition("_")
        owner = None if is_administrator(uid) else uid
        runs = service.store.of_job(int(number), int(task) if task else None, owner)
        if not runs:
            # The same for another user's job, so that nobody learns which ones exist.
            raise HTTPException(
                404, f"no record of a job {job} of yours; one arrives just after a job has ended"
            )
        return report.of_last_run(runs)

    @service.app.get("/v1/jobs/{job}/report")
    async def job_report(found: Annotated[report.Report, Depends(find)]) -> report.Report:
        """The job's last run. What was not measured is null."""
        return found

    @service.app.get("/v1/jobs/{job}/report.txt", response_class=PlainTextResponse)
    async def job_report_as_text(found: Annotated[report.Report, Depends(find)]) -> str:
        """The same, as `stee report` prints it."""
        return text.render(found)
