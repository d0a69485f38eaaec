"""Fitting and scoring files that lie under the data root."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from pca_service.schemas.jobs import SubmitOptions
from pca_service.schemas.options import NAME_PATTERN, Paging
from pca_service.schemas.replies import Job, JobPage
from pca_service.web.dependencies import ExchangeDep, JobsDep
from pca_service.web.idempotency import IdempotencyKey, create_job
from pca_service.web.openapi import LOCATION, json_body
from pca_service.web.replies import as_response
from pca_service.web.route import TableRoute

router = APIRouter(tags=["jobs"], route_class=TableRoute)

JobId = Annotated[str, Path(pattern=NAME_PATTERN)]


@router.post(
    "/jobs",
    response_model=Job,
    status_code=202,
    responses={202: LOCATION},
    openapi_extra=json_body({"source": "readings/*.parquet", "model_id": "readings"}),
)
def submit_job(exchange: ExchangeDep, jobs: JobsDep, options: SubmitOptions, key: IdempotencyKey = None) -> Response:
    """Fit or score Parquet, CSV and other files in the background.

    Jobs are off unless the service has a `--data-root`. Scoring also needs an `--output-root`, for its results.
    """
    job = create_job(exchange, key, partial(jobs.submit, options))
    response = as_response(exchange, job)
    response.headers["location"] = exchange.url(f"/jobs/{job.job_id}")
    return response


@router.get("/jobs")
def list_jobs(jobs: JobsDep, options: Annotated[Paging, Query()]) -> JobPage:
    """List jobs, newest first."""
    return jobs.ledger.page(options)


@router.get("/jobs/{job_id}")
def get_job(jobs: JobsDep, job_id: JobId) -> Job:
    """A job's state and progress."""
    return jobs.ledger.get(job_id)


@router.delete("/jobs/{job_id}")
def cancel_job(jobs: JobsDep, job_id: JobId) -> Job:
    """Cancel a job. One that has ended stays as it is."""
    return jobs.cancel(job_id)
