"""How the variance is spread, and how many components to keep."""

from typing import Annotated

from fastapi import APIRouter, Query

from pca_service.operations import spectra
from pca_service.operations.decomposition import decompose
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import (
    ChoiceQuery,
    DecompositionOptions,
    PostedChoiceOptions,
    PostedSpectrumSource,
    SpectrumQuery,
    SpectrumSource,
)
from pca_service.schemas.replies import Choice, Decomposition, ExplainedVariance
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.table import Table
from pca_service.web.dependencies import ExchangeDep, RegistryDep
from pca_service.web.exchange import Exchange
from pca_service.web.openapi import table_body
from pca_service.web.route import TableRoute

router = APIRouter(tags=["spectra"], route_class=TableRoute)

_EXAMPLE = {"eigenvalues": [2.5, 1.0, 0.3, 0.2]}
_EXAMPLE_TABLE = {"data": [[1, 2], [2, 4.5], [3, 5.5], [4, 8]], "n_components": 1}


@router.get("/explained-variance")
def get_explained_variance(exchange: ExchangeDep, options: Annotated[SpectrumQuery, Query()]) -> ExplainedVariance:
    """The whole spectrum of a model, or of bare eigenvalues."""
    return spectra.explained_variance(_model(exchange, options), None, options, exchange.limits)


@router.post("/explained-variance", openapi_extra=table_body(_EXAMPLE, required=False))
def post_explained_variance(exchange: ExchangeDep, options: PostedSpectrumSource) -> ExplainedVariance:
    """The whole spectrum of a model, of bare eigenvalues or of a table.

    Nothing is stored.
    """
    return spectra.explained_variance(_model(exchange, options), _table(exchange, options), options, exchange.limits)


@router.get("/choose-k")
def get_choose_k(exchange: ExchangeDep, options: Annotated[ChoiceQuery, Query()]) -> Choice:
    """How many components to keep, by one rule and by all the quick ones."""
    return spectra.choose_k(_model(exchange, options), None, options, exchange.limits)


@router.post("/choose-k", openapi_extra=table_body({**_EXAMPLE, "variance": 0.8}, required=False))
def post_choose_k(exchange: ExchangeDep, options: PostedChoiceOptions) -> Choice:
    """How many components to keep of a model, of bare eigenvalues or of a table.

    `method=recall` takes both a model and a table. Nothing is stored.
    """
    return spectra.choose_k(_model(exchange, options), _table(exchange, options), options, exchange.limits)


@router.post("/components", openapi_extra=table_body(_EXAMPLE_TABLE))
def post_components(exchange: ExchangeDep, registry: RegistryDep, options: DecompositionOptions) -> Decomposition:
    """The components of a table, with its means, scales and eigenvalues.

    Nothing is stored.
    """
    return decompose(exchange.table(options), options, registry, exchange.limits)


def _model(exchange: Exchange, options: SpectrumSource) -> StoredModel | None:
    return exchange.model(options.model_id) if options.model_id else None


def _table(exchange: Exchange, options: TableOptions) -> Table | None:
    return None if exchange.upload.content is None else exchange.table(options)
