"""The route class. It takes the table off a request and waits for a place, and FastAPI does the rest."""

import functools
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from pca_core import InvalidOption
from pca_service.schemas.base import Options
from pca_service.tables.formats import JSON
from pca_service.tables.upload import MULTIPART, Upload
from pca_service.web.exchange import Exchange, current_exchange
from pca_service.web.options import explain, gather_options
from pca_service.web.receiving import is_small_and_plain, read_upload, receive_body
from pca_service.web.replies import as_response

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class TableRoute(APIRoute):
    """Whatever the body's format, FastAPI is handed the request's options as if they were its JSON.

    The path operation names them `options`, and finds the table in its exchange. It is a plain function, run in a
    thread. Its result is encoded there too, since FastAPI would turn arrays into lists on the event loop.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **declared: Any) -> None:
        @functools.wraps(endpoint)
        async def replying(**arguments: object) -> Response:
            exchange = current_exchange.get()
            return await exchange.turn.run(lambda: as_response(exchange, endpoint(**arguments)))

        super().__init__(path, replying, **declared)

    @cached_property
    def options(self) -> type[Options]:
        options: type[Options] = get_type_hints(self.endpoint).get("options", Options)
        return options

    @cached_property
    def reply_types(self) -> tuple[str, ...]:
        return JSON, *self.responses.get(self.status_code or 200, {}).get("content", ())

    @cached_property
    def body_types(self) -> tuple[str, ...]:
        return tuple((self.openapi_extra or {}).get("requestBody", {}).get("content", ()))

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def handle_in_turn(request: Request) -> Response:
            exchange = current_exchange.get()
            try:
                await self.receive(exchange)
                async with exchange.take_turn(needs_store=_needs_store(request, exchange)):
                    response = await handle(await self._as_json(request, exchange))
            except RequestValidationError as error:
                raise explain(self.options, [fault | {"loc": fault["loc"][1:]} for fault in error.errors()]) from None
            finally:
                exchange.release()
            response.status_code = self.status_code or 200
            return response

        return handle_in_turn

    async def receive(self, exchange: Exchange) -> None:
        # An operation with no model to reply with sends what it has: generated clients ask for JSON everywhere.
        if self.response_model:
            exchange.negotiate(self.reply_types)
        await receive_body(exchange)

    def read(self, exchange: Exchange) -> Upload:
        return read_upload(exchange)

    async def _as_json(self, request: Request, exchange: Exchange) -> Request:
        if exchange.body.size and self.body_field:
            read = functools.partial(self.read, exchange)
            exchange.upload = read() if is_small_and_plain(exchange) else await exchange.turn.run(read)
        elif exchange.body.size and not self.body_types:
            raise InvalidOption(f"{request.method} {self.path} takes no body. Give its options in the query string.")
        if exchange.upload.content is not None and MULTIPART not in self.body_types:
            raise InvalidOption(f"{self.path} takes no rows. Give its options in the query string or a JSON object.")
        return _OptionsRequest(request, gather_options(self.options, exchange))


def _needs_store(request: Request, exchange: Exchange) -> bool:
    """All but a look at a loaded model. A wrong guess only means waiting in the other lane."""
    if not (registry := exchange.services.registry).is_remote:
        return False
    name = request.path_params.get("model_id") or request.query_params.get("model_id")
    return not (name and request.method in ("GET", "HEAD") and registry.loaded(name))


class _OptionsRequest(Request):
    def __init__(self, request: Request, options: dict[str, object]) -> None:
        super().__init__({**request.scope, "headers": [(b"content-type", JSON.encode()), *request.scope["headers"]]})
        self._options = options

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> dict[str, object]:
        return self._options
