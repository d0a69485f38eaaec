"""The OpenAPI document, from the routes' declarations. They read their own bodies, so FastAPI cannot infer it."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from pca_service import problems
from pca_service.schemas.replies import Label, Problem
from pca_service.tables.formats import BY_MEDIA_TYPE, JSON
from pca_service.tables.upload import MULTIPART
from pca_service.web.access import OPEN_PATHS
from pca_service.web.operation import Route, Takes

Json = dict[str, Any]

_BINARY = {"type": "string", "format": "binary"}
_CSV_EXAMPLE = "height,weight,age\n170,65,30\n180,82,45\n165,58,28\n175,74,52\n160,55,39\n"
_DESCRIPTION = """Principal component analysis as a service. Start with `POST /fit`: the other examples use its model.

Options go in the query string, or in the JSON object or the form. Errors are RFC 9457 problem documents."""


class _Plain(GenerateJsonSchema):
    """Client generators make a class of every titled field, and send every default."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: Any) -> Json:
        described = super().default_schema(schema)
        if (default := described.pop("default", None)) is not None:
            described["description"] = f"{described.get('description', '')} Default: `{str(default).lower()}`.".strip()
        return described


def document(routes: Sequence[Route]) -> Json:
    bodies = {
        route.handler: _json_body(route) for route in routes if route.operation.takes in (Takes.OPTIONS, Takes.TABLE)
    }
    models: set[type[BaseModel]] = {
        Problem,
        *bodies.values(),
        *(route.operation.reply for route in routes if route.operation.reply),
    }
    _, schemas = models_json_schema(
        [(model, "validation") for model in sorted(models, key=lambda model: model.__name__)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Plain,
    )
    paths: Json = {}
    for route in routes:
        paths.setdefault(route.operation.path, {})[route.operation.method.lower()] = _describe(
            route, bodies.get(route.handler)
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "pca-service", "version": version("pca-service"), "description": _DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}, {}],
    }


def _describe(route: Route, body: type[BaseModel] | None) -> Json:
    operation = route.operation
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    content: Json = {media_type: {"schema": _BINARY} for media_type in route.media_types}
    if operation.reply:
        content[JSON] = _reference(operation.reply)
    problem = {"description": "A problem.", "content": {problems.MEDIA_TYPE: _reference(Problem)}}
    described: Json = {
        "operationId": route.handler.__name__,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "summary": summary.removesuffix("."),
        "description": description,
        "parameters": _parameters(route),
        "responses": {
            str(operation.status): {"description": "Done.", "content": content},
            "4XX": problem,
            "5XX": problem,
        },
    }
    if operation.path in OPEN_PATHS:
        described["security"] = []
    forms: Json = {}
    if body:
        forms[JSON] = _reference(body) | {"example": operation.example}
    if operation.takes is Takes.FILE:
        forms["application/octet-stream"] = {"schema": _BINARY}
    if operation.takes is Takes.TABLE:
        forms[MULTIPART] = {"schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}}
        for media_type in BY_MEDIA_TYPE:
            forms[media_type] = {"schema": {"type": "string"} if media_type.startswith("text/") else _BINARY}
        if "columns" in operation.example and operation.path != "/inverse-transform":
            forms["text/csv"]["example"] = _CSV_EXAMPLE
    return described | ({"requestBody": {"required": True, "content": forms}} if forms else {})


def _parameters(route: Route) -> list[Json]:
    """A table that is not JSON has its options in the query string."""
    operation, schema = route.operation, route.options.model_json_schema(schema_generator=_Plain)
    parameters = []
    for name, field in schema["properties"].items():
        in_path = f"{{{name}}}" in operation.path
        if in_path or operation.takes is not Takes.OPTIONS:
            description, field = field.pop("description", ""), field.get("anyOf", [field])[0]
            required = in_path or (operation.takes is Takes.NOTHING and name in schema.get("required", ()))
            parameter = {"name": name, "in": "path" if in_path else "query", "required": required}
            if (examples := field.pop("examples", None)) and (
                required or (name, operation.method) == ("model_id", "GET")
            ):
                parameter["example"] = examples[0]
            parameters.append(parameter | {"description": description, "schema": field})
    return parameters


def _json_body(route: Route) -> type[BaseModel]:
    fields: Json = {
        name: (field.annotation, field)
        for name, field in route.options.model_fields.items()
        if f"{{{name}}}" not in route.operation.path
    }
    if route.operation.takes is Takes.TABLE:
        data = Annotated[list[list[Label]] | list[dict[str, Label]], Field(description="Rows, or records.")]
        fields = {
            "data": (data, None if "eigenvalues" in fields else ...),
            "columns": (list[str | int] | None, Field(None, description="The names of the rows' cells.")),
            "index": (list[Label] | None, Field(None, description="A label for each row.")),
            **fields,
        }
    name = route.handler.__name__.title().replace("_", "") + "Request"
    return create_model(name, __config__=route.options.model_config, **fields)


def _reference(model: type[BaseModel]) -> Json:
    return {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
