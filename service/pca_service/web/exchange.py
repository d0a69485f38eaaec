"""What is known of one request, from its first header to its line in the log."""

import random
import re
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope, Send

from pca_service.config import Config
from pca_service.jobs.runner import JobRunner
from pca_service.limits import Limits
from pca_service.registry.registry import Registry
from pca_service.registry.stored import StoredModel
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.formats import JSON
from pca_service.tables.table import Table
from pca_service.tables.upload import Upload
from pca_service.web.backlog import Backlog, Holding
from pca_service.web.metrics import Metrics
from pca_service.web.negotiation import negotiate
from pca_service.web.scheduler import Scheduler, Turn

_is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch
_NO_BODY, _NO_UPLOAD = Body(b""), Upload()


@dataclass(frozen=True)
class Services:
    """What a worker's requests share."""

    config: Config
    limits: Limits
    registry: Registry
    jobs: JobRunner
    metrics: Metrics
    backlog: Backlog
    scheduler: Scheduler


class Exchange:
    body = _NO_BODY
    upload = _NO_UPLOAD
    holding: Holding | None = None
    received = 0
    finished_receiving = False
    turn: Turn
    media_type = JSON
    """What the reply should be."""
    stored: StoredModel | None = None
    # For the log and the metrics:
    status = rows = 0
    model_id: str | None = None

    def __init__(self, scope: Scope, receive: Receive, send: Send, services: Services) -> None:
        self.scope, self.receive, self._send = scope, receive, send
        self.services, self.limits = services, services.limits
        self.path: str = scope["path"].removeprefix(scope["root_path"])
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):  # repeated lines are one list
            self.headers[b"accept"] = b",".join(value for name, value in scope["headers"] if name == b"accept")
        offered = self.headers.get(b"x-request-id")
        self.request_id = offered.decode() if offered and _is_request_id(offered) else random.randbytes(8).hex()
        self._reply_headers = [(b"x-request-id", self.request_id.encode())]

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def negotiate(self, offered: tuple[str, ...]) -> None:
        if len(offered) > 1:
            self._reply_headers.append((b"vary", b"Accept"))
        self.media_type = negotiate(self.header(b"accept"), offered)

    def model(self, name: str) -> StoredModel:
        """The one model that the reply is about."""
        registry = self.services.registry
        self.stored = self.stored or registry.loaded(name) or registry.get(name, self.limits)
        self.model_id = self.stored.id
        return self.stored

    def table(self, options: TableOptions) -> Table:
        return self.upload.table(options, self.limits)

    def take_turn(self, *, needs_store: bool, multiplies: bool = False) -> Turn:
        """Enter this to wait for a place, and to hold it."""
        is_remote = needs_store and self.services.registry.is_remote
        self.turn = Turn(
            self.services.scheduler, self.receive, self.body.size, is_remote=is_remote, multiplies=multiplies
        )
        return self.turn

    def release(self) -> None:
        """Once the work is done, let go of all that a slow reader would otherwise keep in memory."""
        self.body, self.upload, self.stored = _NO_BODY, _NO_UPLOAD, None
        if self.holding:
            self.services.backlog.holdings.discard(self.holding)

    def url(self, path: str) -> str:
        """A path of the service, as the client must ask for it."""
        return f"{self.scope['root_path']}{path}"

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = headers = [*message.get("headers", ()), *self._reply_headers]
            if self.model_id:
                headers.append((b"pca-model-id", self.model_id.encode()))
            # Answered before it was told to continue, a client may send its body or not: nothing can follow.
            if b"expect" in self.headers and not self.finished_receiving:
                headers.append((b"connection", b"close"))
        await self._send(message)


current_exchange: ContextVar[Exchange] = ContextVar("current_exchange")
