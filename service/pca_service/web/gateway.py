"""The middleware that every request passes: access, errors as problems, metrics and the log."""

import re
import time
import traceback

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pca_service import log, problems
from pca_service.errors import MethodNotAllowed
from pca_service.web.access import OPEN_PATHS, Access
from pca_service.web.exchange import Exchange, Services, current_exchange
from pca_service.web.metrics import OTHER
from pca_service.web.routers import ROUTES

_STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}
# W3C Trace Context. Versions after 00 may add fields, which are not logged.
_TRACEPARENT = re.compile(r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=-|$)")


class Gateway:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services, self._access = app, services, Access(services.config, ROUTES)
        self._paths = {route.path for route in ROUTES}
        self._root_path = services.config.root_path
        self._first_segments = {path.split("/")[1] for path in self._paths | OPEN_PATHS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        if self._root_path:
            scope["root_path"] = self._root_path
            if scope["path"].partition("/")[2].partition("/")[0] in self._first_segments:  # the proxy took it off
                scope["path"] = self._root_path + scope["path"]
        current_exchange.set(exchange := Exchange(scope, receive, send, self._services))
        try:
            self._access.check(exchange)
            await self._app(scope, receive, exchange.send)
        except Exception as error:
            await _refuse(exchange, error)
        seconds = time.perf_counter() - started
        route = getattr(scope.get("route"), "path", None)
        route = route if route in self._paths else OTHER
        self._services.metrics.record(scope["method"], route, exchange.status, seconds, exchange.rows)
        if not self._services.config.no_access_log:
            # The route, never the path or the query: those can hold a caller's data, or a misplaced key.
            log.write(
                request_id=exchange.request_id,
                method=scope["method"],
                route=route,
                status=exchange.status,
                ms=round(seconds * 1000, 3),
                rows=exchange.rows,
                model_id=exchange.model_id,
                **_trace(exchange),
            )


def _trace(exchange: Exchange) -> dict[str, str]:
    found = b"traceparent" in exchange.headers and _TRACEPARENT.match(exchange.header(b"traceparent"))
    return {"traceparent": found[0]} if found else {}


async def _refuse(exchange: Exchange, error: Exception) -> None:
    problem = problems.describe(error, exchange.request_id)
    traceback.clear_frames(error.__traceback__)  # or they would hold the body until a garbage collection
    if exchange.status:  # the reply has begun, so all that is left is to drop the connection
        exchange.status = problem.status
        return
    headers = dict(_STATUS_HEADERS.get(problem.status, {}))
    if isinstance(error, MethodNotAllowed):
        headers["allow"] = error.allowed
    if problem.status == 409 and problem.model_id:
        headers["location"] = exchange.url(f"/models/{problem.model_id}")
    response = Response(problem.model_dump_json(exclude_none=True) + "\n", problem.status, headers, problems.MEDIA_TYPE)
    await response(exchange.scope, exchange.receive, exchange.send)
