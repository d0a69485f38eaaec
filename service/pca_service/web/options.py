"""Gathering a request's options from its query string, form and JSON, and saying what is wrong with them."""

import difflib
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from pca_core import InvalidOption
from pca_service.errors import quote, quote_some
from pca_service.schemas.base import Options
from pca_service.schemas.options import NAME_PATTERN, TAG_PATTERN
from pca_service.tables.form import expecting_utf8
from pca_service.web.exchange import Exchange


def gather_options(schema: type[Options], exchange: Exchange) -> dict[str, object]:
    """Every option given, with JSON's types, ready to be validated."""
    upload, query_string = exchange.upload, exchange.scope["query_string"]
    given = upload.fields
    if query_string or upload.parts:
        with expecting_utf8():
            query = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
        given = dict(given)
        for name, value in (pair for source in (query, upload.parts) for pair in _from_text(schema, source)):
            if name in given and given[name] != value:
                both = quote_some([given[name], value])
                raise InvalidOption(f"{name} was given two different values: {both}. Give it once.")
            given.setdefault(name, value)
    if len(given) > len(schema.__pydantic_fields__):  # pydantic would describe every one of them
        raise _unknown(schema, next(name for name in given if name not in schema.model_fields))
    return given


def explain(schema: type[Options], faults: Sequence[ErrorDetails]) -> InvalidOption:
    # A misspelt option is the likely reason for a missing one.
    if unknown := [str(fault["loc"][0]) for fault in faults if fault["type"] == "extra_forbidden"]:
        return _unknown(schema, unknown[0])
    return InvalidOption(" ".join(_explain(fault, fault["loc"]) for fault in faults[:3]))


def _from_text(schema: type[Options], pairs: Iterable[tuple[str, str]]) -> list[tuple[str, object]]:
    """JSON's types are taken strictly, but here `2` has to mean a number."""
    texts: dict[str, list[str]] = {}
    for name, text in pairs:
        texts.setdefault(name, []).append(text)
    values: list[tuple[str, object]] = []
    for name, repeats in texts.items():
        if name not in schema.__pydantic_fields__:
            raise _unknown(schema, name)
        adapter, is_list = _converter(schema, name)
        try:
            values += [(name, adapter.validate_python(text)) for text in ([repeats] if is_list else repeats)]
        except ValidationError as error:
            raise InvalidOption(_explain(error.errors()[0], (name,))) from None
    return values


@cache
def _converter(schema: type[Options], name: str) -> tuple[TypeAdapter[Any], bool]:
    annotation: Any = schema.model_fields[name].annotation
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    return adapter, "'array'" in str(adapter.json_schema())


def _explain(fault: ErrorDetails, place: tuple[int | str, ...]) -> str:
    name = ".".join(map(str, place))
    context = fault.get("ctx", {})
    if "error" in context:
        return str(context["error"])
    if fault["type"] == "missing":
        return f"{name} is required. Give it in the query string or in the JSON object."
    allowed = fault["msg"].removeprefix("Input ")
    if context.get("pattern") == NAME_PATTERN:
        allowed = "should be 1 to 128 of A-Z a-z 0-9 . _ -, starting with a letter or a digit"
    elif context.get("pattern") == TAG_PATTERN:
        allowed = "should be 1 to 128 characters, without commas or control characters. For several, repeat tags"
    elif name == "delimiter":
        allowed = "should be one punctuation mark, a space, or tab"
    elif name == "eigenvalues" and fault["type"] == "float_parsing":
        allowed = "should be one number. For several, repeat it: eigenvalues=3&eigenvalues=1"
    elif name == "confidence":
        allowed = "should be a fraction from 0.5 to below 1, such as 0.95"
    return f"{name} is {quote(fault['input'])}, but {allowed[0].lower()}{allowed[1:]}."


def _unknown(schema: type[Options], name: str) -> InvalidOption:
    known = sorted(schema.model_fields)
    likely = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name[:50], known, 1))
    return InvalidOption(f"Unknown option {quote(name)}.{likely} This operation takes: {', '.join(known) or 'none'}.")
