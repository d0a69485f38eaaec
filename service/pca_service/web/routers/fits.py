"""Making models."""

from fastapi import APIRouter, Response

from pca_service.errors import NotAcceptable
from pca_service.operations import summaries
from pca_service.operations.fitting import fit as fitting
from pca_service.operations.fitting import merge as merging
from pca_service.operations.fitting.source import TableSource
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import FitOptions, MergeOptions
from pca_service.schemas.replies import Fitted, Summary
from pca_service.tables.formats import JSON, carries_labels
from pca_service.web.dependencies import ExchangeDep, RegistryDep
from pca_service.web.exchange import Exchange
from pca_service.web.negotiation import negotiate
from pca_service.web.openapi import LOCATION, TABLES, json_body, table_body
from pca_service.web.replies import as_response, table_reply
from pca_service.web.route import TableRoute

router = APIRouter(tags=["fits"], route_class=TableRoute)

_EXAMPLE = {
    "model_id": "demo",
    "columns": ["height", "weight", "age", "pulse"],
    "data": [[170, 65, 30, 62], [180, 82, 45, 75], [165, 58, 28, 64], [175, 74, 52, 77], [160, 55, 39, 68]],
    "target": "pulse",
    "n_components": 2,
}


@router.post(
    "/fit",
    response_model=Fitted,
    status_code=201,
    responses={201: TABLES | LOCATION},
    openapi_extra=table_body(_EXAMPLE),
)
def fit(exchange: ExchangeDep, registry: RegistryDep, options: FitOptions) -> Response:
    """Fit a model to a table, and store it.

    The model keeps every component. `n_components` or `variance` sets its default k.
    """
    if not options.return_scores:
        _require_json(exchange)
    if options.model_id:
        registry.require_free(options.model_id)
    table, limits = exchange.table(options), exchange.limits
    source = TableSource(table, limits)
    stored, plan = fitting.fit(source, options, registry, limits)
    exchange.rows = source.rows_used
    if not options.return_scores:
        return created(exchange, stored)
    labelled = carries_labels(exchange.media_type)
    scores = summaries.fitted_scores(stored, source, plan, options, limits, labelled=labelled)
    if exchange.media_type != JSON:
        return created(exchange, stored, table_reply(exchange, scores))
    return created(exchange, stored, as_response(exchange, summaries.with_scores(summaries.summary(stored), scores)))


@router.post(
    "/merge",
    response_model=Summary,
    status_code=201,
    responses={201: LOCATION},
    openapi_extra=json_body({"model_ids": ["monday", "tuesday"]}),
)
def merge(exchange: ExchangeDep, registry: RegistryDep, options: MergeOptions) -> Response:
    """Make the model of all the rows of several models."""
    if options.model_id:
        registry.require_free(options.model_id)
    return created(exchange, merging.merge(options, registry, exchange.limits))


def created(exchange: Exchange, stored: StoredModel, response: Response | None = None) -> Response:
    """Storing comes last, so that a request that fails, or that nobody waits for, stores nothing."""
    response = response or as_response(exchange, summaries.summary(stored))
    exchange.turn.stop_if_abandoned()
    exchange.services.registry.add(stored)
    exchange.model_id = stored.id
    response.headers["location"] = exchange.url(f"/models/{stored.id}")
    return response


def _require_json(exchange: Exchange) -> None:
    try:
        negotiate(exchange.header(b"accept"), (JSON,))
    except NotAcceptable:
        raise NotAcceptable(
            f"A model's summary is JSON. For scores as {exchange.media_type}, give return_scores=true."
        ) from None
