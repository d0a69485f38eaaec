"""The middleware that every request passes: access, errors as problems, metrics and the log."""

import time
import traceback
from collections.abc import Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from pca_service import log, problems
from pca_service.settings import Settings
from pca_service.web.access import Access
from pca_service.web.exchange import Exchange, Reply
from pca_service.web.metrics import Metrics

_STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}


class Gateway:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, direct: Mapping[str, ASGIApp]) -> None:
        """`direct` holds the paths without parameters: for one row, the router would cost more than the work."""
        self._app, self._settings, self._metrics, self._direct = app, settings, metrics, direct
        self._access = Access(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        scope["exchange"] = exchange = Exchange(scope, receive, send, self._settings.client_timeout)
        try:
            self._access.check(exchange)
            await self._direct.get(scope["path"], self._app)(scope, receive, exchange.send)
        except Exception as error:
            await _refuse(exchange, error)
        del scope["exchange"]
        seconds = time.perf_counter() - started
        self._metrics.record(scope["method"], exchange.route, exchange.status, seconds, exchange.rows)
        if not self._settings.no_access_log:
            # The route, never the path or the query: those can hold a caller's data, or a misplaced key.
            log.write(
                request_id=exchange.request_id,
                method=scope["method"],
                route=exchange.route,
                status=exchange.status,
                ms=round(seconds * 1000, 3),
                rows=exchange.rows,
                model_id=exchange.model_id,
            )


async def _refuse(exchange: Exchange, error: Exception) -> None:
    problem = problems.describe(error, exchange.request_id)
    traceback.clear_frames(error.__traceback__)  # or they would hold the body until a garbage collection
    if exchange.status:  # the reply has begun, so all that is left is to drop the connection
        exchange.status = problem.status
        return
    headers = dict(_STATUS_HEADERS.get(problem.status, {}))
    if problem.status == 405:
        headers["allow"] = exchange.scope.get("allow", "GET, HEAD")
    if problem.status == 409 and problem.model_id:
        headers["location"] = f"/models/{problem.model_id}"
    body = problem.model_dump_json(exclude_none=True).encode()
    await exchange.reply(Reply([body, b"\n"], problems.MEDIA_TYPE, headers), problem.status)
