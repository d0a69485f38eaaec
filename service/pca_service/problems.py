"""Every error as an RFC 9457 problem. This table is the only place that knows their statuses and types."""

import errno
import traceback
from typing import NamedTuple

from pca_core import InvalidData, InvalidOption
from pca_service import errors, log
from pca_service.schemas.replies import Problem

MEDIA_TYPE = "application/problem+json"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ProblemType(NamedTuple):
    status: int
    name: str
    """Programs branch on this, so it never changes."""
    title: str


TYPES: dict[type[BaseException], ProblemType] = {
    errors.UnreadableBody: ProblemType(400, "unreadable-body", "Unreadable body"),
    errors.Unauthorized: ProblemType(401, "unauthorized", "Unauthorized"),
    errors.Forbidden: ProblemType(403, "forbidden", "Forbidden"),
    errors.NotFound: ProblemType(404, "not-found", "Not found"),
    errors.ModelNotFound: ProblemType(404, "model-not-found", "Model not found"),
    errors.MethodNotAllowed: ProblemType(405, "method-not-allowed", "Method not allowed"),
    errors.NotAcceptable: ProblemType(406, "not-acceptable", "Not acceptable"),
    errors.ClientStalled: ProblemType(408, "client-stalled", "Client stalled"),
    errors.NameTaken: ProblemType(409, "name-taken", "Name taken"),
    errors.AliasConflict: ProblemType(409, "alias-conflict", "Alias conflict"),
    errors.SourceChanged: ProblemType(409, "source-changed", "Source changed"),
    errors.DestinationTaken: ProblemType(409, "destination-taken", "Destination taken"),
    errors.LimitExceeded: ProblemType(413, "limit-exceeded", "Limit exceeded"),
    errors.UnsupportedMediaType: ProblemType(415, "unsupported-media-type", "Unsupported media type"),
    InvalidData: ProblemType(422, "invalid-data", "Invalid data"),
    InvalidOption: ProblemType(422, "invalid-option", "Invalid option"),
    errors.InvalidTable: ProblemType(422, "invalid-table", "Invalid table"),
    errors.InvalidCell: ProblemType(422, "invalid-cell", "Invalid cell"),
    errors.AmbiguousFile: ProblemType(422, "ambiguous-file", "Ambiguous file"),
    errors.IncompatibleModels: ProblemType(422, "incompatible-models", "Incompatible models"),
    errors.InvalidModelFile: ProblemType(422, "invalid-model-file", "Invalid model file"),
    errors.KeyReused: ProblemType(422, "key-reused", "Key reused"),
    errors.ClientGone: ProblemType(499, "client-gone", "Client gone"),  # seen only in the log and the metrics
    errors.DamagedModel: ProblemType(500, "damaged-model", "Damaged model"),
    errors.InternalError: ProblemType(500, "internal-error", "Internal error"),
    errors.Busy: ProblemType(503, "busy", "Busy"),
    errors.Unavailable: ProblemType(503, "unavailable", "Unavailable"),
    errors.JobInterrupted: ProblemType(503, "job-interrupted", "Job interrupted"),
    errors.StorageFull: ProblemType(507, "storage-full", "Storage full"),
}


def describe(error: BaseException, request_id: str | None = None) -> Problem:
    kind = next((TYPES[parent] for parent in type(error).__mro__ if parent in TYPES), None)
    if kind is None:
        return describe(_translate(error, request_id), request_id)
    return Problem(
        type=f"/problems/{kind.name}",
        title=kind.title,
        status=kind.status,
        detail=str(error).encode(errors="replace").decode(),
        request_id=request_id,
        **getattr(error, "facts", {}),
    )


def _translate(error: BaseException, request_id: str | None) -> errors.ServiceError:
    code = error.errno if isinstance(error, OSError) else None
    if code in NO_ROOM:
        return errors.StorageFull("The registry or TMPDIR is full, and nothing was stored. Free some space.")
    if isinstance(error, MemoryError) or code in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
        return errors.Busy("The service is short of memory or file handles. Try again, or send less at once.")
    # An exception's message may quote the caller's rows, so only its type and place are logged.
    log.write(
        event="error",
        request_id=request_id,
        error=type(error).__name__,
        errno=code,
        trace=traceback.format_tb(error.__traceback__),
    )
    return errors.InternalError("The service failed. Its log has more under this request id.")
