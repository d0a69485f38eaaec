"""One exception for each type of problem that the service reports, and a few for what can go wrong on this side."""

import re
from typing import Any


class PcaWarning(UserWarning):
    """Something that a fit found doubtful about its table."""


class PcaError(Exception): ...


class ConnectionFailed(PcaError, ConnectionError):
    """No answer came, even after the retries."""


class JobCancelled(PcaError): ...


class NotConvertible(PcaError, ValueError):
    """A model would not give the same scores on the other side of `import_sklearn` or `to_sklearn`."""


class Problem(PcaError):
    """A refusal. One that the client makes without asking the service has no `status`."""

    status: int | None = None
    type: str | None = None
    request_id: str | None = None
    row: int | None = None
    """The position in the whole input, counted from 0."""
    column: str | None = None
    model_id: str | None = None
    suggestions: list[dict[str, Any]] | None = None
    """Each is an `option` and a `value` that may settle it."""

    @property
    def detail(self) -> str:
        return str(self)


class InvalidInput(Problem, ValueError):
    """Data or options that cannot be used."""


class UnreadableBody(InvalidInput): ...


class UnsupportedMediaType(InvalidInput): ...


class InvalidOption(InvalidInput): ...


class InvalidData(InvalidInput): ...


class InvalidTable(InvalidInput): ...


class InvalidCell(InvalidTable): ...


class AmbiguousFile(InvalidTable): ...


class IncompatibleModels(InvalidInput): ...


class InvalidModelFile(InvalidInput): ...


class KeyReused(InvalidInput): ...


class Unauthorized(Problem): ...


class Forbidden(Problem): ...


class NotFound(Problem, LookupError): ...


class ModelNotFound(NotFound): ...


class MethodNotAllowed(Problem): ...


class NotAcceptable(Problem): ...


class ClientStalled(Problem): ...


class NameTaken(Problem): ...


class AliasConflict(Problem): ...


class SourceChanged(Problem): ...


class DestinationTaken(Problem): ...


class LimitExceeded(Problem): ...


class DamagedModel(Problem): ...


class InternalError(Problem): ...


class Unavailable(Problem): ...


class Busy(Unavailable): ...


class JobInterrupted(Problem): ...


class StorageFull(Problem): ...


_BY_TYPE = {
    "/problems/" + "-".join(re.findall("[A-Z][a-z]*", name)).lower(): kind
    for name, kind in list(globals().items())
    if isinstance(kind, type) and issubclass(kind, Problem)
}


def from_document(document: dict[str, Any]) -> Problem:
    """The exception for an RFC 9457 document. A type that is newer than this client is a plain `Problem`."""
    problem = _BY_TYPE.get(document.get("type", ""), Problem)(document.get("detail", ""))
    for name in Problem.__annotations__:
        setattr(problem, name, document.get(name))
    return problem
