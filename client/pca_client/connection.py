"""HTTP: sending a request, trying it again, and turning a refusal into an exception."""

import os
import random
import secrets
import weakref
from collections.abc import Mapping
from functools import cache
from time import sleep
from typing import Any
from urllib.parse import urlencode

import httpx

from pca_client.bodies import JSON, Body, as_json
from pca_client.errors import (
    Busy,
    ConnectionFailed,
    InvalidOption,
    LimitExceeded,
    NotFound,
    PcaError,
    Problem,
    Unavailable,
    from_document,
)
from pca_client.options import as_pairs, as_plain

_CONNECT_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30
_TRY_LATER = (502, 503, 504)  # a proxy answers with the outer two while the service restarts
_LOST = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)
_LONGEST_QUERY = 4000  # nginx takes request lines of 8 KB

_default_tls = cache(httpx.create_ssl_context)  # reading the certificates takes longer than a small fit


class Connection:
    """Threads may share one. A copy in another process, pickled or forked, opens its own sockets."""

    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int, **settings: Any) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidOption("url starts with http:// or https://, as in http://localhost:8000.")
        self._url, self._api_key = url.rstrip("/"), api_key
        self._timeout, self._retries, self._settings = timeout, retries, settings
        self._pools: dict[int, httpx.Client] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pools": {}}

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def get(self, path: str, options: Mapping[str, object] | None = None) -> Any:
        return self.send("GET", path, options).json()

    def send_json(self, method: str, path: str, fields: Mapping[str, object]) -> Any:
        return self.send(method, path, body=as_json(as_plain(fields))).json()

    def create(self, path: str, options: Mapping[str, object], body: Body) -> Any:
        return self.send("POST", path, options, body, creates=True).json()

    def send(
        self,
        method: str,
        path: str,
        options: Mapping[str, object] | None = None,
        body: Body | None = None,
        *,
        accept: str = JSON,
        creates: bool = False,
        retry: bool = True,
    ) -> httpx.Response:
        """A request that `creates` something has one key for all its tries, so the service acts on it once."""
        pairs = as_pairs(options or {})
        query = urlencode(pairs)
        if body and len(query) > _LONGEST_QUERY:
            query, body = "", _as_form(pairs, body)
        headers = {"accept": accept}
        if body:
            headers |= {"content-type": body.media_type, "content-length": str(body.size)}
        if creates:
            headers["idempotency-key"] = secrets.token_hex(16)
        url = f"{self._url}{path}?{query}" if query else self._url + path
        return self._persist(method, url, headers, body, self._retries if retry else 0)

    def _persist(
        self, method: str, url: str, headers: dict[str, str], body: Body | None, retries: int
    ) -> httpx.Response:
        attempt, may_have_arrived = 0, False
        while True:
            error: PcaError
            try:
                response = self._pool().request(method, url, headers=headers, content=body.content() if body else None)
            except httpx.TransportError as failure:
                error = ConnectionFailed(f"No answer from {httpx.URL(url).netloc.decode()}: {failure!r}")
                error.__cause__ = failure
                is_transient, retry_after = isinstance(failure, _LOST), ""
            else:
                if response.is_success:
                    return response
                error = _refusal(response)
                if may_have_arrived and method == "DELETE" and isinstance(error, NotFound):
                    return response  # an earlier try has deleted it
                is_transient, retry_after = response.status_code in _TRY_LATER, response.headers.get("retry-after", "")
            if not is_transient or attempt >= retries:
                raise error
            pause = int(retry_after) if retry_after.isdecimal() else _FIRST_PAUSE_SECONDS * 2**attempt
            # Callers that were refused together must not come back together.
            sleep(min(pause, _LONGEST_PAUSE_SECONDS) * random.SystemRandom().uniform(1, 1.25))
            attempt, may_have_arrived = attempt + 1, may_have_arrived or not isinstance(error, Busy)

    def _pool(self) -> httpx.Client:
        if (pool := self._pools.get(os.getpid())) is None:
            timeout = httpx.Timeout(self._timeout, connect=min(_CONNECT_SECONDS, self._timeout or _CONNECT_SECONDS))
            settings: dict[str, Any] = {"verify": _default_tls(), **self._settings}
            pool = httpx.Client(timeout=timeout, **settings)
            if key := (self._api_key or os.environ.get("PCA_API_KEY", "")).strip():
                pool.headers["authorization"] = f"Bearer {key}"
            weakref.finalize(self, pool.close)
            self._pools[os.getpid()] = pool
        return pool


def _refusal(response: httpx.Response) -> Problem:
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        return from_document(response.json())
    status = response.status_code
    kind = LimitExceeded if status == 413 else Unavailable if status in _TRY_LATER else Problem
    problem = kind(f"A proxy or another server answered {status} {response.reason_phrase} for {response.url.path}.")
    problem.status = status
    return problem


def _as_form(pairs: list[tuple[str, str]], body: Body) -> Body:
    """httpx's own forms would need the table copied into one piece."""
    boundary = secrets.token_hex(16)
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join(f'{opening}"{name}"\r\n\r\n{value}\r\n' for name, value in pairs)
    head += f'{opening}"file"\r\nContent-Type: {body.media_type}\r\n\r\n'
    segments = [head.encode(), *body.segments, f"\r\n--{boundary}--\r\n".encode()]
    return Body(f"multipart/form-data; boundary={boundary}", segments)
