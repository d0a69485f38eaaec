"""Making a model or a job just once, however many times its request is sent under one `Idempotency-Key`."""

import contextlib
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from urllib.parse import parse_qsl

import orjson
from fastapi import Header, Response
from python_multipart.multipart import parse_options_header

from pca_core.interruption import checkpoint
from pca_core.row_blocks import core_count
from pca_service.errors import DamagedModel, ModelNotFound, NameTaken, NotFound, ServiceError
from pca_service.operations.summaries import summary
from pca_service.registry.receipts import Receipt
from pca_service.registry.stored import StoredModel, new_model_id
from pca_service.schemas.replies import Job
from pca_service.tables.body import STEP_BYTES, Body
from pca_service.tables.form import Form
from pca_service.tables.upload import MULTIPART
from pca_service.web.exchange import Exchange
from pca_service.web.receiving import decompressed
from pca_service.web.replies import as_response

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Any unique text. The same request with the same key gets the first one's result, for 24 hours.",
    ),
]


def create_model(
    exchange: Exchange,
    key: str | None,
    model_id: str | None,
    make: Callable[[], StoredModel],
    describe: Callable[[StoredModel], Response] | None = None,
) -> Response:
    """Storing comes last, so that a request that fails, or that nobody waits for, stores no model."""
    registry, mark = exchange.services.registry, new_model_id()
    receipt = _receipt(exchange, key, mark) if key else None
    name = model_id or (receipt.mark if receipt else mark)

    def reply(stored: StoredModel) -> Response:
        response = describe(stored) if describe else as_response(exchange, summary(stored))
        response.headers["location"] = exchange.url(f"/models/{name}")
        return response

    def made_earlier() -> Response | None:
        return reply(stored) if receipt and (stored := _model_of(receipt, name, exchange)) else None

    if not (response := made_earlier()):
        try:
            if model_id:
                registry.require_free(model_id)
            stored = make().with_history(model_id=name, receipt=receipt.mark if receipt else None)
            response = reply(stored)
            exchange.turn.stop_if_abandoned()
            if receipt and receipt.is_done():
                raise NameTaken("Another try has finished, and its model may even have been deleted.")
            registry.add(stored)
        except NameTaken:
            if not (response := made_earlier()):
                raise
    if receipt:
        receipt.finish()
    exchange.model_id = name
    return response


def create_job(exchange: Exchange, key: str | None, submit: Callable[[str], Job]) -> Job:
    """A job's record outlives its receipt, and so needs no other sign that it was made."""
    ledger = exchange.services.jobs.ledger
    if not key:
        return submit(ledger.new_id())
    job_id = _receipt(exchange, key, ledger.new_id()).mark
    with contextlib.suppress(NotFound):
        return ledger.get(job_id)
    try:
        return submit(job_id)
    except ServiceError:  # another try may have just taken the id, or the job's model or destination
        with contextlib.suppress(NotFound):
            return ledger.get(job_id)
        raise


def _model_of(receipt: Receipt, name: str, exchange: Exchange) -> StoredModel | None:
    is_done = receipt.is_done()  # asked first: a model is stored before its receipt says so
    with contextlib.suppress(ModelNotFound, DamagedModel):
        if (stored := exchange.services.registry.get(name, exchange.limits)).history.receipt == receipt.mark:
            exchange.services.registry.confirm(name)
            return stored
    if is_done:
        raise ModelNotFound(
            f"This request made the model {name!r}, which is gone now. To make it again, give a new Idempotency-Key."
        )
    return None


def _receipt(exchange: Exchange, key: str, new_mark: str) -> Receipt:
    """Two requests are the same whatever their options' order, their form's boundary or their compression."""
    options = [
        *parse_qsl(exchange.scope["query_string"].decode("latin-1"), True, encoding="latin-1"),
        *exchange.upload.parts,
    ]
    digest = hashlib.sha256(orjson.dumps([exchange.path, sorted(options, key=lambda option: option[0])]))
    body = _unwrapped(exchange)

    def hash_step(start: int) -> bytes:
        return hashlib.sha256(body.read(start, start + STEP_BYTES)).digest()

    with ThreadPoolExecutor(core_count()) as pool:  # on one core, this takes half as long as a fit
        for part in (pool.map if body.size > STEP_BYTES else map)(hash_step, range(0, body.size, STEP_BYTES)):
            checkpoint()
            digest.update(part)
    return exchange.services.registry.receipts.take(key, digest.hexdigest(), new_mark)


def _unwrapped(exchange: Exchange) -> Body:
    """A file is at hand already. JSON and arrays have been parsed, and must be unwrapped again."""
    if isinstance(content := exchange.upload.content, tuple):
        return content[1]
    body, (media_type, parameters) = decompressed(exchange), parse_options_header(exchange.header(b"content-type"))
    if exchange.scope["method"] == "POST" and body.size and media_type.lower() == MULTIPART.encode():
        return Form(body, parameters.get(b"boundary", b""), exchange.limits).file or Body(b"")
    return body
