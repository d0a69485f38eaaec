"""Callers send one JSON request over and over with only its numbers changed, so all else is worked out just once."""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from fastapi import Response

from pca_service.operations.rows import RowResults
from pca_service.registry.stored import StoredModel
from pca_service.schemas.replies import Schema
from pca_service.tables.formats import JSON, json
from pca_service.web.encoding import encode_json
from pca_service.web.exchange import Exchange
from pca_service.web.replies import Reply

# Each one remembered keeps its model and its rows in memory, so they are few and soon forgotten.
_MOST_REMEMBERED, _SECONDS = 32, 1
_MOST_GROWTH = 4  # in bytes. Far longer sparse rows would hold up the event loop.


class _Prepared(NamedTuple):
    name: str
    stored: StoredModel
    results: RowResults[Schema]
    size: int


class Repeats:
    """Belongs to the event loop."""

    def __init__(self) -> None:
        self._prepared: dict[Hashable, _Prepared] = {}

    def answer(self, exchange: Exchange) -> Response | None:
        """If the request is like one remembered, and has no more rows than it."""
        if not (self._prepared and (parts := json.around_data(exchange.body))):
            return None
        if not (prepared := self._prepared.get(_all_but_numbers(exchange, parts))):
            return None
        name, stored, results, size = prepared
        if exchange.services.registry.loaded(name) is not stored or len(parts.data) > _MOST_GROWTH * size:
            return None
        if (matrix := parts.rows(results.rows.width, exchange.limits)) is None or len(matrix) > results.rows.count:
            return None
        exchange.model_id = stored.id
        reply = Reply(exchange, encode_json(results.describe(results.compute(matrix))), JSON)
        exchange.rows = len(matrix)  # only now, since refused rows are not counted
        return reply

    def remember(self, exchange: Exchange, name: str, results: RowResults[Schema]) -> None:
        """A request that has just been answered, if its reply depends on nothing but the numbers as they were sent."""
        is_plain = exchange.media_type == JSON and not results.compute_for_reply
        if not (is_plain and exchange.stored and results.rows.were_verbatim(exchange.upload.content)):
            return
        parts = json.around_data(exchange.body) if len(self._prepared) < _MOST_REMEMBERED else None
        if parts and parts.is_sure(results.rows.width, exchange.limits):
            if not self._prepared:
                asyncio.get_running_loop().call_later(_SECONDS, self._prepared.clear)
            self._prepared[_all_but_numbers(exchange, parts)] = _Prepared(
                name, exchange.stored, results, len(parts.data)
            )


def _all_but_numbers(exchange: Exchange, parts: json.AroundData) -> Hashable:
    types = exchange.headers.get(b"content-type"), exchange.media_type
    return exchange.path, exchange.scope["query_string"], types, parts.is_sparse, parts.before, parts.after
