"""What an operator's tools ask. These are FastAPI's plain routes: they take no place, so they never wait on work."""

from fastapi import APIRouter, Response

from pca_service.schemas.replies import Status
from pca_service.web import metrics
from pca_service.web.dependencies import ExchangeDep, RegistryDep
from pca_service.web.openapi import files
from pca_service.web.replies import as_response

router = APIRouter(tags=["status"])

_NEEDS_NO_KEY: dict[str, object] = {"security": []}


@router.get("/health", response_model=Status, openapi_extra=_NEEDS_NO_KEY)
async def health(exchange: ExchangeDep) -> Response:
    """Whether the process is alive."""
    return as_response(exchange, Status(status="ok"))


@router.get("/ready", response_model=Status, openapi_extra=_NEEDS_NO_KEY)
def ready(exchange: ExchangeDep, registry: RegistryDep) -> Response:
    """Whether the registry can be used."""
    registry.require_ready()
    return as_response(exchange, Status(status="ready"))


@router.get("/metrics", response_class=Response, responses={200: files("text/plain")})
def get_metrics(exchange: ExchangeDep) -> Response:
    """Prometheus metrics, summed over the workers."""
    return Response(exchange.services.metrics.render(), media_type=metrics.MEDIA_TYPE)
