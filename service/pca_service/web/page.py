"""The page at `/`, and the files that it loads. They hold nothing of any model, so they need no key."""

from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse

from pca_service.web.exchange import current_exchange

REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

_FOLDER = Path(__file__).parents[1] / "page"
_INDEX, _FRAME = _FOLDER / "index.html", _FOLDER / "frame.html"
PAGE_FILES = {"/" if file == _INDEX else f"/page/{file.name}": file for file in _FOLDER.iterdir()}


async def page_file(request: Request) -> Response:
    file = PAGE_FILES[current_exchange.get().path]
    headers = {
        "content-security-policy": REPORT_POLICY if file == _FRAME else _PAGE_POLICY,
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",  # so that an upgrade never mixes old scripts with new
    }
    return FileResponse(file, headers=headers)
