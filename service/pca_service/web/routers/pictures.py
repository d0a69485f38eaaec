"""The scree plot, the report, and a preview of a fit."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import JSONResponse

from pca_service.operations import previews, reports
from pca_service.operations.fitting.fit import fit
from pca_service.operations.fitting.source import TableSource
from pca_service.operations.summaries import fitted_scores
from pca_service.schemas.options import ReportOptions, ViewOptions
from pca_service.schemas.preview import Preview, PreviewOptions
from pca_service.tables.formats import JSON, carries_labels
from pca_service.web.dependencies import ExchangeDep, ModelDep, RegistryDep, heavy_place
from pca_service.web.exchange import Exchange
from pca_service.web.openapi import TABLES, files, table_body
from pca_service.web.page import REPORT_POLICY
from pca_service.web.replies import file_name, table_reply
from pca_service.web.route import TableRoute
from pca_service.web.routers.rows import EXAMPLE_ROWS

router = APIRouter(
    tags=["pictures"], route_class=TableRoute, default_response_class=Response, dependencies=[Depends(heavy_place)]
)

_HTML, _SVG, _PNG = "text/html", "image/svg+xml", "image/png"
_HEADERS = {"content-security-policy": REPORT_POLICY, "x-content-type-options": "nosniff"}
_EXAMPLE_TABLE = {"columns": ["height", "weight", "team"], "data": [[170, 65, "a"], [180, 82, "b"], [165, 66, "a"]]}


@router.get("/models/{model_id}/scree.svg", responses={200: files(_SVG)})
def get_scree_svg(stored: ModelDep, options: Annotated[ViewOptions, Query()]) -> Response:
    """The scree plot, as SVG."""
    return _picture(reports.scree_plot(stored, options, "svg"), _SVG, stored.id, "scree.svg")


@router.get("/models/{model_id}/scree.png", responses={200: files(_PNG)})
def get_scree_png(stored: ModelDep, options: Annotated[ViewOptions, Query()]) -> Response:
    """The scree plot, as PNG."""
    return _picture(reports.scree_plot(stored, options, "png"), _PNG, stored.id, "scree.png")


@router.get("/models/{model_id}/report", responses={200: files(_HTML)})
def get_report(exchange: ExchangeDep, stored: ModelDep, options: Annotated[ViewOptions, Query()]) -> Response:
    """A self-contained page about a model."""
    return _report_reply(exchange, reports.report(stored, options))


@router.post("/report", responses={200: files(_HTML)}, openapi_extra=table_body(EXAMPLE_ROWS))
def post_report(exchange: ExchangeDep, options: ReportOptions) -> Response:
    """That page, with a biplot and an outlier chart of these rows."""
    stored = exchange.model(options.model_id)
    rows = reports.report_rows(stored, exchange.table(options), options, exchange.limits)
    exchange.rows = len(rows.at)
    return _report_reply(exchange, reports.report(stored, options, rows))


@router.post(
    "/preview",
    response_model=Preview,
    response_class=JSONResponse,
    responses={200: TABLES},
    openapi_extra=table_body(_EXAMPLE_TABLE | {"color_by": "team"}),
)
def preview(exchange: ExchangeDep, registry: RegistryDep, options: PreviewOptions) -> Preview | Response:
    """What a fit of a table would give: the columns that it would use, and the report on its rows.

    Nothing is stored. A reply in a table format holds the rows' scores instead.
    """
    limits = exchange.limits
    source = TableSource(exchange.table(options), limits)
    unstored, plan = fit(source, options, registry, limits)
    exchange.rows = source.rows_used
    if exchange.media_type == JSON:
        return previews.preview(unstored, source.table, options, limits)
    labelled = carries_labels(exchange.media_type)
    scores = fitted_scores(unstored, source, plan, options, limits, labelled=labelled)
    return table_reply(exchange, scores)


def _report_reply(exchange: Exchange, html: str) -> Response:
    # /docs asks for HTML alone, and names only attachments. A browser that follows a link accepts more.
    disposition = "attachment" if exchange.header(b"accept") == _HTML else "inline"
    response = _picture(html, _HTML, exchange.model_id, "report.html", disposition=disposition)
    response.headers["vary"] = "Accept"
    return response


def _picture(content: str | bytes, media_type: str, *name: str | None, disposition: str = "inline") -> Response:
    response = Response(content, headers=_HEADERS, media_type=media_type)
    response.raw_headers.append(file_name(*name, disposition=disposition))
    return response
