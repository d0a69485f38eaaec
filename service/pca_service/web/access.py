"""Who may ask: callers with a key or, without one, anything but a web page on another site."""

import hmac
import re
from collections.abc import Sequence

from fastapi.routing import APIRoute
from pydantic import SecretStr

from pca_service.config import Config, is_loopback
from pca_service.errors import Forbidden, Unauthorized, quote
from pca_service.web.exchange import Exchange
from pca_service.web.page import PAGE_FILES

OPEN_PATHS = frozenset({*PAGE_FILES, "/health", "/ready", "/docs", "/openapi.json"})
DOCS_ASSETS = "/docs/static"
# All that the read key may do. It is refused every other route, and so any new one.
READING = {
    "GET": {
        "/aliases",
        "/aliases/{name}",
        "/choose-k",
        "/explained-variance",
        "/jobs",
        "/jobs/{job_id}",
        "/metrics",
        "/models",
        "/models/{model_id}",
        "/models/{model_id}/components",
        "/models/{model_id}/covariance",
        "/models/{model_id}/loadings",
        "/models/{model_id}/regression",
        "/models/{model_id}/report",
        "/models/{model_id}/scree.png",
        "/models/{model_id}/scree.svg",
    },
    "POST": {
        "/choose-k",
        "/components",
        "/explained-variance",
        "/inverse-transform",
        "/outliers",
        "/predict",
        "/preview",
        "/report",
        "/transform",
    },
}
_is_for_people = re.compile(r"/|/docs|/models/[^/]+/report").fullmatch


class Access:
    def __init__(self, config: Config, routes: Sequence[APIRoute]) -> None:
        self._key, self._read_key, self._routes = _as_bytes(config.api_key), _as_bytes(config.read_key), routes
        self._hosts = set(config.allowed_hosts)
        self._origins = {origin.encode() for origin in config.cors_origins}
        self._checks_host = bool(self._hosts) or is_loopback(config.host)
        self._last_good_host: bytes | None = None

    def check(self, exchange: Exchange) -> None:
        if self._key:
            self._check_key(exchange)
            return
        headers = exchange.headers
        host, origin, site = headers.get(b"host", b""), headers.get(b"origin"), headers.get(b"sec-fetch-site")
        # A browser that says where a request is from is believed, since a proxy may have changed the Host.
        is_foreign = origin and site != b"same-origin" and origin.partition(b"://")[2].lower() != host.lower()
        is_foreign = is_foreign or site in (b"cross-site", b"same-site")
        if is_foreign and origin not in self._origins and not _follows_link(exchange):
            raise Forbidden(
                "This service has no key, so it refuses requests made by web pages on other sites. "
                "To let one in, add its origin to PCA_CORS_ORIGINS."
            )
        if self._checks_host and host != self._last_good_host:
            self._check_host(host.decode("latin-1").lower())
            self._last_good_host = host

    def _check_key(self, exchange: Exchange) -> None:
        scheme, _, key = exchange.headers.get(b"authorization", b"").partition(b" ")
        key, path = key.strip() if scheme.lower() == b"bearer" else b"", exchange.path
        if hmac.compare_digest(key, self._key) or path in OPEN_PATHS or path.startswith(DOCS_ASSETS + "/"):
            return
        if not (key and hmac.compare_digest(key, self._read_key)):
            raise Unauthorized("Send the service's key, as the header Authorization: Bearer KEY.")
        if not self._only_reads(exchange.scope["method"], path):
            raise Forbidden(
                f"This is the read key, which can score and read, but cannot {exchange.scope['method']} {quote(path)}. "
                "Making, moving, exporting and deleting need the full key."
            )

    def _only_reads(self, method: str, path: str) -> bool:
        allowed = READING.get(method := "GET" if method == "HEAD" else method, ())
        # As in the router, the first match is the one that would answer.
        matches = (each.path for each in self._routes if method in (each.methods or ()) and each.path_regex.match(path))
        return path in allowed or next(matches, None) in allowed

    def _check_host(self, host: str) -> None:
        """A page can point its own domain at 127.0.0.1, and then it is no other site."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (is_loopback(name) or name in self._hosts):
            raise Forbidden(
                f"This service has no key, so it does not answer to the Host {quote(host)}. "
                "Use localhost, or add the name to PCA_ALLOWED_HOSTS."
            )


def _as_bytes(key: SecretStr | None) -> bytes:
    return key.get_secret_value().encode() if key else b""


def _follows_link(exchange: Exchange) -> bool:
    """A whole tab is opening one of our pages. That changes nothing, and the site that it left cannot read it."""
    headers = exchange.headers
    opens_tab = (headers.get(b"sec-fetch-mode"), headers.get(b"sec-fetch-dest")) == (b"navigate", b"document")
    return opens_tab and exchange.scope["method"] == "GET" and bool(_is_for_people(exchange.path))
