"""Fits of files that lie under the data root."""

from pca_service.schemas.options import OfJob, SubmitOptions
from pca_service.schemas.replies import Job
from pca_service.web.encoding import schema_reply
from pca_service.web.exchange import Reply
from pca_service.web.operation import Call, Operation, Takes


@Operation("POST", "/jobs", Job, 202, Takes.OPTIONS, example={"source": "readings/*.parquet", "model_id": "readings"})
def submit_job(call: Call, options: SubmitOptions) -> Reply:
    """Fit Parquet or CSV files in the background.

    Jobs are off unless the service has a `--data-root`.
    """
    if options.model_id:
        call.registry.require_free(options.model_id)
    job = call.services.jobs.submit(options)
    reply = schema_reply(job)
    reply.headers["location"] = f"/jobs/{job.job_id}"
    return reply


@Operation("GET", "/jobs/{job_id}", Job)
def get_job(call: Call, options: OfJob) -> Reply:
    """A job's state and progress."""
    return schema_reply(call.services.jobs.ledger.get(options.job_id))


@Operation("DELETE", "/jobs/{job_id}", Job)
def cancel_job(call: Call, options: OfJob) -> Reply:
    """Cancel a job. One that has ended stays as it is."""
    return schema_reply(call.services.jobs.cancel(options.job_id))
