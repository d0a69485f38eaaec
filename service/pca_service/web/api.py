"""The FastAPI application: the routers, the docs and the spec."""

from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from pca_service.errors import MethodNotAllowed, NotFound, quote
from pca_service.web import openapi
from pca_service.web.access import DOCS_ASSETS
from pca_service.web.exchange import current_exchange
from pca_service.web.page import PAGE_FILES, page_file
from pca_service.web.routers import ROUTERS, ROUTES

_DESCRIPTION = """Principal component analysis as a service. Start with `POST /fit`: the other examples use its model.
The example of `/merge` needs two more, named `monday` and `tuesday`, and that of `/jobs` needs a data root.

Options go in the query string, or in the JSON object or the form. To upload a file, choose `multipart/form-data`
beside "Request body". Errors are RFC 9457 problem documents."""


def create_api(lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    api = FastAPIOffline(
        title="pca-service",
        version=version("pca-service"),
        description=_DESCRIPTION,
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers={HTTPException: _translate, Exception: _pass_on},
    )
    for router in ROUTERS:
        api.include_router(router, responses=openapi.PROBLEMS)
    for path in PAGE_FILES:
        api.add_route(path, page_file, include_in_schema=False)
    api.openapi = partial(openapi.extend, api)  # type: ignore[method-assign]
    return api


async def _translate(request: Request, error: HTTPException) -> Response:
    """The framework's own refusals become ours, and so problem documents too."""
    path = current_exchange.get().path
    if error.status_code != 405:
        raise NotFound(f"There is nothing at {quote(path)}. /docs lists the operations.")
    # The framework names the methods of just one of a path's routes.
    methods = [method for route in ROUTES if route.path_regex.match(path) for method in route.methods or ()] or ["GET"]
    raise MethodNotAllowed(request.method, ", ".join([*methods, "HEAD"] if "GET" in methods else methods))


async def _pass_on(request: Request, error: Exception) -> Response:
    """The gateway answers every error. Left alone, the framework would send its own 500 first."""
    raise error
