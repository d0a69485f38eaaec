"""Making models."""

from functools import cache

from fastapi import APIRouter, Response

from pca_service.errors import NotAcceptable
from pca_service.operations import summaries
from pca_service.operations.fitting import fit as fitting
from pca_service.operations.fitting import merge as merging
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.source import TableSource
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import FitOptions, MergeOptions
from pca_service.schemas.replies import Fitted, Summary
from pca_service.tables.formats import JSON, carries_labels
from pca_service.web.dependencies import ExchangeDep, RegistryDep
from pca_service.web.exchange import Exchange
from pca_service.web.idempotency import IdempotencyKey, create_model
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
def fit(exchange: ExchangeDep, registry: RegistryDep, options: FitOptions, key: IdempotencyKey = None) -> Response:
    """Fit a model to a table, and store it.

    The model keeps every component. `n_components` or `variance` sets its default k.
    """
    if not options.return_scores:
        _require_json(exchange)
    limits = exchange.limits

    @cache
    def fitted() -> tuple[StoredModel, TableSource, Plan]:
        source = TableSource(exchange.table(options), limits)
        stored, plan = fitting.fit(source, options, registry, limits)
        exchange.rows = source.rows_used
        return stored, source, plan

    def with_scores(stored: StoredModel) -> Response:
        """The model may be that of an earlier try. Only a fit can tell how its rows were read."""
        _, source, plan = fitted()
        labelled = carries_labels(exchange.media_type)
        scores = summaries.fitted_scores(stored, source, plan, options, limits, labelled=labelled)
        if exchange.media_type != JSON:
            return table_reply(exchange, scores)
        return as_response(exchange, summaries.with_scores(summaries.summary(stored), scores))

    describe = with_scores if options.return_scores else None
    return create_model(exchange, key, options.model_id, lambda: fitted()[0], describe)


@router.post(
    "/merge",
    response_model=Summary,
    status_code=201,
    responses={201: LOCATION},
    openapi_extra=json_body({"model_ids": ["monday", "tuesday"]}),
)
def merge(exchange: ExchangeDep, registry: RegistryDep, options: MergeOptions, key: IdempotencyKey = None) -> Response:
    """Make the model of all the rows of several models."""
    return create_model(exchange, key, options.model_id, lambda: merging.merge(options, registry, exchange.limits))


def _require_json(exchange: Exchange) -> None:
    try:
        negotiate(exchange.header(b"accept"), (JSON,))
    except NotAcceptable:
        raise NotAcceptable(
            f"A model's summary is JSON. For scores as {exchange.media_type}, give return_scores=true."
        ) from None
