"""Models that were fitted elsewhere."""

from typing import Any

from fastapi import APIRouter, Response

from pca_service.errors import InvalidModelFile, UnsupportedMediaType, quote
from pca_service.limits import Limits
from pca_service.operations import importing
from pca_service.schemas.options import ArrayOptions
from pca_service.schemas.replies import Summary
from pca_service.tables.body import Body
from pca_service.tables.formats import JSON, NPZ
from pca_service.tables.upload import Upload
from pca_service.web.dependencies import ExchangeDep
from pca_service.web.exchange import Exchange
from pca_service.web.idempotency import IdempotencyKey, create_model
from pca_service.web.openapi import ANY_FILE, LOCATION, files
from pca_service.web.route import TableRoute


class ArraysRoute(TableRoute):
    """Its options may also come as the members of an npz file."""

    def read(self, exchange: Exchange) -> Upload:
        upload = super().read(exchange)
        if upload.content is None:
            return upload
        if not isinstance(upload.content, tuple) or upload.content[0] is not NPZ:
            raise UnsupportedMediaType(
                f"{self.path} takes a model's arrays, as a JSON object or a numpy.savez file. Send rows to /fit."
            )
        return Upload(_members(upload.content[1], exchange.limits), parts=upload.parts)


def _members(body: Body, limits: Limits) -> dict[str, Any]:
    """Each as JSON would give it, but for the components, which would take several times the room as lists."""
    from pca_service.tables.formats import npz

    fields = {}
    with npz.opened(body, limits) as arrays:
        for name in dict.fromkeys(file.removesuffix(".npy") for file in arrays.files):
            if name not in ArrayOptions.model_fields:
                raise InvalidModelFile(
                    f"The npz file holds {quote(name)}, which is none of: {', '.join(ArrayOptions.model_fields)}. "
                    "To import a downloaded model, PUT it to /models/{model_id}/file."
                )
            is_matrix, size = name == "components", arrays.size(name)
            limits.check("max_cells" if is_matrix else "max_sparse_features", size, f"The number of values in {name}")
            array = arrays.read(name, size)
            if array.ndim > 1 + is_matrix:
                raise InvalidModelFile(f"The npz file's {name} cannot have the shape {array.shape}.")
            fields[name] = array if is_matrix else array.tolist()
    return fields


router = APIRouter(tags=["fits"], route_class=ArraysRoute)

_EXAMPLE = {
    "model_id": "imported",
    "features": ["height", "weight"],
    "mean": [170, 67],
    "components": [[0.6, 0.8], [0.8, -0.6]],
    "eigenvalues": [180, 5],
    "total_variance": 185,
    "n_samples": 200,
}


@router.post(
    "/models",
    response_model=Summary,
    status_code=201,
    responses={201: LOCATION},
    openapi_extra={"requestBody": {"content": {JSON: {"example": _EXAMPLE}} | files(ANY_FILE)["content"]}},
)
def import_arrays(exchange: ExchangeDep, options: ArrayOptions, key: IdempotencyKey = None) -> Response:
    """Make a model from the arrays of a PCA that was fitted elsewhere.

    Its scores are `(rows - mean) / scale @ components.T`. Send a JSON object, or a `numpy.savez` file with the same
    names.
    """
    return create_model(exchange, key, options.model_id, lambda: importing.import_arrays(options, exchange.limits))
