"""Reaching S3. obstore reads the standard `AWS_*` variables. It is an extra, so import this module on first use."""

import contextlib
import io
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, PreconditionError, UnauthenticatedError
from obstore.store import S3Store

from pca_service.errors import Conflict, StoreDown, StoreRefused

_RETRIES = 6
_REFUSALS = {"AccessDenied", "InvalidAccessKeyId", "NoSuchBucket", "NotImplemented", "SignatureDoesNotMatch"}


def open_bucket(
    url: str, *, timeout: float = 30, retry_for: float = 5, headers: dict[str, str] | None = None
) -> S3Store:
    """Paths are relative to the prefix of `s3://bucket/prefix`. A request may take `timeout` seconds.

    Its retries cannot be interrupted, so they are brief. Jobs wait out a longer outage themselves.
    """
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return S3Store(
        bucket,
        prefix=prefix.strip("/") or None,
        disable_bulk_delete=True,
        client_options={
            "allow_http": True,  # which only an AWS_ENDPOINT_URL can ask for
            "timeout": timedelta(seconds=timeout),
            "default_headers": headers or {},
        },
        retry_config={
            "max_retries": _RETRIES,
            "retry_timeout": timedelta(seconds=retry_for),
            "backoff": {"init_backoff": timedelta(seconds=retry_for / 2**_RETRIES), "base": 3},
        },
    )


@contextlib.contextmanager
def reaching(what: str) -> Iterator[None]:
    """Turns obstore's errors into ours. Theirs give addresses and paths, so only S3's own code is passed on.

    A missing object stays a FileNotFoundError. `what` begins a sentence, as in "The registry's store".
    """
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        code = found[1] if (found := re.search(r"<Code>(\w{1,64})</Code>", str(error))) else None
        if code == "AuthorizationHeaderMalformed" or "incorrectly configured region" in str(error):
            raise StoreRefused(f"{what} is in another region. Set AWS_REGION to the bucket's.") from None
        if code in _REFUSALS or isinstance(error, PermissionDeniedError | UnauthenticatedError):
            raise StoreRefused(
                f"{what} refused the request ({code or 'AccessDenied'}). Check the bucket's name, the AWS_* variables "
                "and what their credentials allow."
            ) from None
        if isinstance(error, FileNotFoundError):
            raise
        raise StoreDown(f"{what} is down or too slow{f' ({code})' if code else ''}. Try again shortly.") from None


class ObjectFile(io.RawIOBase):
    """One version of an object, as a file. Each read is a request, so wrap it in a buffer if reads are small.

    Once the object has been replaced or removed, reading raises Conflict.
    """

    def __init__(self, bucket: S3Store, path: str, size: int, e_tag: str | None, what: str) -> None:
        self._bucket, self._path, self._size, self._e_tag, self._what = bucket, path, size, e_tag, what
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("A position is never negative.")
        self._position = position
        return position

    def readall(self) -> bytes:
        """The inherited one would make a request for every 8 KB."""
        return b"".join(iter(lambda: self.read(max(self._size - self._position, 0)), b""))

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        with reaching(self._what):
            try:
                part = self._bucket.get(self._path, options={"range": (start, end), "if_match": self._e_tag}).bytes()
            except (PreconditionError, FileNotFoundError):
                raise Conflict(f"{self._path} changed while it was being read.") from None
        memoryview(buffer)[: len(part)] = memoryview(part)
        self._position += len(part)
        return len(part)
