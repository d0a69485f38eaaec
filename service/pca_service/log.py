"""The log: one JSON object a line, on standard error."""

import os
import time

import orjson


def write(**fields: object) -> None:
    """One system call a line, so that workers' lines never interleave."""
    line = orjson.dumps({"time": round(time.time(), 3), **fields}, option=orjson.OPT_APPEND_NEWLINE)
    try:  # noqa: SIM105  (on every request's path)
        os.write(2, line)
    except OSError:
        pass  # a full disk under the log must not fail the request
