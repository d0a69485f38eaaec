"""A short way to the row operations. Without it they would answer the same, but one row would take far longer:
FastAPI's routing and dependencies, and each hop to a thread, cost about as much as the whole of such a request.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Response
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from pca_core import Model
from pca_service.schemas.options import OfModel
from pca_service.web.exchange import Exchange, current_exchange
from pca_service.web.options import explain, gather_options
from pca_service.web.receiving import is_large_array, is_small_and_plain, read_upload
from pca_service.web.repeats import Repeats
from pca_service.web.replies import as_response
from pca_service.web.route import TableRoute

# Others can wait this long for the event loop, and a hop to a thread would add a tenth or more.
INLINE_SECONDS = 0.003
_MOST_KINDS = 32


class Shortcut:
    """Calls these routes' functions directly, so they may have no dependencies but the exchange.

    A request runs on the event loop if the last one of its kind on the same loaded model was quick. The first runs in
    a thread, and so do those that load a model, import a library or work out limits.
    """

    def __init__(self, app: ASGIApp, router: APIRouter) -> None:
        self._app = app
        routes = (route for route in router.routes if isinstance(route, TableRoute))
        self._routes = {route.path: (route, inspect.unwrap(route.endpoint)) for route in routes}
        self._quick: WeakKeyDictionary[Model, set[Hashable]] = WeakKeyDictionary()
        self._repeats = Repeats()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or (exchange := current_exchange.get()).path not in self._routes:
            await self._app(scope, receive, send)
            return
        route, operation = self._routes[exchange.path]
        scope["route"] = route
        try:
            await route.receive(exchange)
            response = await self._answer(route, operation, exchange)
        finally:
            exchange.release()
        await response(scope, receive, send)

    async def _answer(self, route: TableRoute, operation: Callable[..., Any], exchange: Exchange) -> Response:
        options = kind = None
        if is_small_and_plain(exchange):
            if response := self._repeats.answer(exchange):
                await asyncio.sleep(0)
                return response
            exchange.upload = read_upload(exchange)
            options = _read_options(route, exchange)
            exchange.stored = exchange.services.registry.loaded(options.model_id)
            kind = _kind(exchange, options)
        was_quick = exchange.stored is not None and kind in self._quick.get(exchange.stored.model, ())

        def perform() -> Response:
            started = time.perf_counter()
            if options is None:
                exchange.upload = read_upload(exchange)
            results = operation(exchange, options or _read_options(route, exchange))
            response = as_response(exchange, results)
            if (time.perf_counter() - started < INLINE_SECONDS) != was_quick and kind and exchange.stored:
                self._record(exchange.stored.model, kind, is_quick=not was_quick)
            elif was_quick and options:
                self._repeats.remember(exchange, options.model_id, results)
            return response

        if not was_quick:
            needs_store = options is not None and not exchange.stored
            async with exchange.take_turn(needs_store=needs_store, multiplies=is_large_array(exchange)) as turn:
                return await turn.run(perform)
        response = perform()
        await asyncio.sleep(0)  # others that are ready go first, so that replies leave together
        return response

    def _record(self, model: Model, kind: Hashable, *, is_quick: bool) -> None:
        quick = self._quick.setdefault(model, set())
        if len(quick) >= _MOST_KINDS:
            quick.clear()
        (quick.add if is_quick else quick.discard)(kind)


def _kind(exchange: Exchange, options: OfModel) -> Hashable | None:
    """Equal for requests that cost about the same. Estimating gaps costs what the gaps happen to be."""
    if not exchange.stored or (vars(options).get("missing") or exchange.stored.history.fills) == "estimate":
        return None
    given = hash((exchange.scope["query_string"], repr(exchange.upload.fields)))
    formats = exchange.headers.get(b"content-type"), isinstance(exchange.upload.content, tuple), exchange.media_type
    return exchange.path, given, formats, exchange.body.size.bit_length()


def _read_options(route: TableRoute, exchange: Exchange) -> Any:
    try:
        return route.options.__pydantic_validator__.validate_python(gather_options(route.options, exchange))
    except ValidationError as error:
        raise explain(route.options, error.errors(include_url=False)) from None
