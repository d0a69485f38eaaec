"""Stored models: what they hold, and their files."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from pca_service.operations import views
from pca_service.operations.summaries import summary
from pca_service.registry import model_file
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import (
    CovarianceOptions,
    FileOptions,
    LoadingsOptions,
    Name,
    OnnxOptions,
    PageOptions,
    ViewOptions,
)
from pca_service.schemas.replies import Coefficients, Components, Covariance, LoadingTables, ModelPage, Summary
from pca_service.tables.body import STEP_BYTES
from pca_service.web.dependencies import ExchangeDep, LimitsDep, ModelDep, ModelId, RegistryDep
from pca_service.web.exchange import Exchange
from pca_service.web.idempotency import IdempotencyKey, create_model
from pca_service.web.openapi import ANY_FILE, LOCATION, files
from pca_service.web.receiving import decompressed
from pca_service.web.replies import Reply, file_name
from pca_service.web.route import TableRoute

router = APIRouter(tags=["models"], route_class=TableRoute)


@router.get("/models")
def list_models(registry: RegistryDep, options: Annotated[PageOptions, Query()]) -> ModelPage:
    """List models, in order of id."""
    return views.page_of_models(registry, options)


@router.get("/models/{model_id}")
def get_model(stored: ModelDep) -> Summary:
    """A model's summary."""
    return summary(stored)


@router.delete("/models/{model_id}", status_code=204)
def delete_model(registry: RegistryDep, model_id: ModelId) -> None:
    """Delete a model that no alias names."""
    registry.delete(model_id)


@router.get("/models/{model_id}/components")
def get_components(stored: ModelDep, options: Annotated[ViewOptions, Query()], limits: LimitsDep) -> Components:
    """The unit eigenvectors, one row each."""
    return views.components(stored, options, limits)


@router.get("/models/{model_id}/covariance")
def get_covariance(stored: ModelDep, options: Annotated[CovarianceOptions, Query()], limits: LimitsDep) -> Covariance:
    """The features' covariance matrix in their original units, or their correlation matrix."""
    return views.covariance(stored, options, limits)


@router.get("/models/{model_id}/loadings")
def get_loadings(stored: ModelDep, options: Annotated[LoadingsOptions, Query()], limits: LimitsDep) -> LoadingTables:
    """What the components mean in terms of the features, one row per component."""
    return views.loadings(stored, options, limits)


@router.get("/models/{model_id}/regression")
def get_regression(stored: ModelDep, options: Annotated[ViewOptions, Query()]) -> Coefficients:
    """The regression of the target on k components, in the original units."""
    return views.regression(stored, options)


@router.get("/models/{model_id}/file", response_class=Response, responses={200: files(ANY_FILE)})
def download_model(exchange: ExchangeDep, registry: RegistryDep, stored: ModelDep) -> Response:
    """Download a model's file."""
    # The model has been loaded, so that a damaged file fails now and not when the backup is needed.
    with registry.open_file(stored.id) as file:
        return _download(exchange, iter(partial(file.read, STEP_BYTES), b""), f"{stored.id}.npz")


@router.get("/models/{model_id}/onnx", response_class=Response, responses={200: files(ANY_FILE)})
def export_onnx(exchange: ExchangeDep, stored: ModelDep, options: Annotated[OnnxOptions, Query()]) -> Response:
    """Download the transform as an ONNX graph, from `rows` to `scores`."""
    from pca_service.operations import onnx_graph

    return _download(exchange, [onnx_graph.export(stored, options, exchange.limits)], f"{stored.id}.onnx")


@router.put(
    "/models/{model_id}/file",
    response_model=Summary,
    status_code=201,
    responses={201: LOCATION},
    openapi_extra={"requestBody": {"required": True} | files(ANY_FILE)},
)
def import_model(
    exchange: ExchangeDep,
    model_id: Annotated[Name, Path(examples=["copy"])],
    options: Annotated[FileOptions, Query()],
    key: IdempotencyKey = None,
) -> Response:
    """Import a downloaded model under this id."""

    def read() -> StoredModel:
        with decompressed(exchange).open() as file:
            stored = model_file.read(file, exchange.limits, trusted=False)
        return stored.with_history(tags=options.tags) if options.tags else stored

    return create_model(exchange, key, model_id, read)


def _download(exchange: Exchange, chunks: Iterable[bytes], name: str) -> Response:
    reply = Reply(exchange, chunks, ANY_FILE)
    reply.raw_headers.append(file_name(name))
    return reply
