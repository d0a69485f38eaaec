"""What the service can refuse, beside the core's own errors. `problems` gives each its HTTP status."""

from collections.abc import Sequence
from itertools import islice


class ServiceError(Exception):
    """`detail` says what was received, what is allowed and what to try. `facts` say where, for programs."""

    def __init__(self, detail: str, **facts: object) -> None:
        super().__init__(detail)
        self.facts = facts


class UnreadableBody(ServiceError): ...


class Unauthorized(ServiceError): ...


class Forbidden(ServiceError): ...


class NotFound(ServiceError): ...


class ModelNotFound(NotFound): ...


class MethodNotAllowed(ServiceError):
    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"This path takes {allowed}, not {method}.")
        self.allowed = allowed


class NotAcceptable(ServiceError): ...


class ClientStalled(ServiceError): ...


class ClientGone(ServiceError): ...


class NameTaken(ServiceError): ...


class AliasConflict(ServiceError): ...


class SourceChanged(ServiceError): ...


class DestinationTaken(ServiceError): ...


class LimitExceeded(ServiceError): ...


class UnsupportedMediaType(ServiceError): ...


class InvalidTable(ServiceError): ...


class InvalidCell(InvalidTable): ...


class EmptyTable(InvalidTable): ...


class AmbiguousFile(InvalidTable): ...


class KeyReused(ServiceError): ...


class IncompatibleModels(ServiceError): ...


class InvalidModelFile(ServiceError): ...


class DamagedModel(ServiceError): ...


class InternalError(ServiceError): ...


class Busy(ServiceError): ...


class Unavailable(ServiceError): ...


class StoreDown(Unavailable): ...


class StoreRefused(Unavailable): ...


class Conflict(Busy):
    """What is stored is not the version that a write, or a read under way, expected."""


class JobInterrupted(ServiceError): ...


class StorageFull(ServiceError): ...


def quote(value: object) -> str:
    """A caller's value as an error may show it: short, whatever was sent."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return shorten(repr(value[:80] if isinstance(value, str) else value))


def quote_some(values: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(map(quote, islice(values, most)))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def shorten(text: str, most: int = 70) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
