"""Every error as an RFC 9457 problem. This table is the only place that knows their statuses."""

import errno
import re
import traceback

from pca_core import InvalidData, InvalidOption
from pca_service import errors, log
from pca_service.schemas.replies import Problem

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type[BaseException], int] = {
    errors.UnreadableBody: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.ModelNotFound: 404,
    errors.MethodNotAllowed: 405,
    errors.NotAcceptable: 406,
    errors.ClientStalled: 408,
    errors.NameTaken: 409,
    errors.AliasConflict: 409,
    errors.LimitExceeded: 413,
    errors.UnsupportedMediaType: 415,
    InvalidData: 422,
    InvalidOption: 422,
    errors.InvalidTable: 422,
    errors.InvalidCell: 422,
    errors.AmbiguousFile: 422,
    errors.IncompatibleModels: 422,
    errors.InvalidModelFile: 422,
    errors.ClientGone: 499,  # nobody is there to see it, but the log and the metrics are
    errors.DamagedModel: 500,
    errors.InternalError: 500,
    errors.Busy: 503,
    errors.Unavailable: 503,
    errors.JobInterrupted: 503,
    errors.StorageFull: 507,
}


def describe(error: BaseException, request_id: str | None = None) -> Problem:
    kind = next((kind for kind in type(error).__mro__ if kind in STATUSES), None)
    if kind is None:
        return describe(_translate(error, request_id), request_id)
    words = re.findall("[A-Z][a-z]+", kind.__name__)
    return Problem(
        type="/problems/" + "-".join(words).lower(),
        title=" ".join(words).capitalize(),
        status=STATUSES[kind],
        detail=str(error).encode(errors="replace").decode(),
        request_id=request_id,
        **getattr(error, "facts", {}),
    )


def _translate(error: BaseException, request_id: str | None) -> errors.ServiceError:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return errors.StorageFull("The disk is full, and nothing was stored. Delete models or free some space.")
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
