"""The model file: one .npz of float64 arrays and two JSON documents. docs/model-file.md describes it."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pca_core import Model, Moments, Settings
from pca_core.arrays import Array
from pca_core.calibration import TAILS, Calibration
from pca_core.marginals import Marginals
from pca_core.verification import verify_components, verify_shapes
from pca_service.errors import InvalidModelFile, InvalidTable, LimitExceeded, UnreadableBody, quote, shorten
from pca_service.limits import Limits
from pca_service.registry.stored import History, StoredModel
from pca_service.tables.columns import Columns
from pca_service.tables.formats import npy

FORMAT_VERSION = 2
_LONGEST = {"metadata": 4 << 20, "columns": 16 << 20}  # in bytes, since parsed JSON takes several times as many
_NPY_HEADER_BYTES = 4096  # far more than NumPy writes

Size = Annotated[int, Field(ge=1, lt=2**53)]


class CalibrationSizes(BaseModel):
    n_rows: Size
    lone_share: float = Field(ge=0, le=1)


class Metadata(BaseModel):
    """Small, so that listing models need read nothing else."""

    model_config = ConfigDict(defer_build=True)

    format_version: int = FORMAT_VERSION
    n_samples: Size
    n_features: Size
    rank: Size
    n_components: Size
    settings: Settings
    history: History
    calibration: CalibrationSizes | None = None
    truncated: bool = False
    imported: bool = False
    knows_variances: bool = True
    n_empty: int = Field(0, ge=0, lt=2**53)


def write(stored: StoredModel, file: IO[bytes]) -> None:
    model, moments, calibration = stored.model, stored.model.statistics, stored.model.calibration
    metadata = Metadata(
        n_samples=model.n_samples,
        n_features=model.n_features,
        rank=model.rank,
        n_components=model.n_scores(),
        settings=model.settings,
        history=stored.history,
        truncated=model.is_truncated,
        imported=model.is_imported,
        knows_variances=model.knows_variances,
        n_empty=len(model.axes) - model.rank,
        calibration=CalibrationSizes.model_validate(calibration, from_attributes=True) if calibration else None,
    )
    members: dict[str, Any] = {
        "metadata": np.frombuffer(metadata.model_dump_json().encode(), np.uint8),
        "columns": np.frombuffer(stored.columns.model_dump_json().encode(), np.uint8),
        "shift": moments.shift,
        "offset": moments.offset,
        "spread": moments.spread if isinstance(moments, Moments) else None,
        "squares": moments.squares if model.is_truncated else None,
        "bounds": moments.bounds,
        "scale": model.scale,
        "eigenvalues": model.eigenvalues,
        "components": model.components,
        "empty_components": model.empty_components,
        "cv_rmse": model.cv_rmse,
        "tolerance": model.tolerance,
        "quantiles": calibration and calibration.quantiles,
        "overlap": calibration and calibration.overlap,
    }
    for name, most in _LONGEST.items():
        if members[name].size > most:
            raise LimitExceeded(f"A model's {name} may take {most >> 20} MB. Shorten the column names, or merge less.")
    np.savez(file, allow_pickle=False, **{name: array for name, array in members.items() if array is not None})


def read_metadata(file: IO[bytes]) -> Metadata:
    with _opened(file) as archive:
        return _metadata(archive)


def read(file: IO[bytes], limits: Limits, *, trusted: bool = True) -> StoredModel:
    """A file that is not `trusted` is also held to the limits that a fit would have been."""
    with _opened(file) as archive:
        metadata = _metadata(archive)
        size, count = sum(map(_size, archive.infolist())), metadata.rank + metadata.n_empty
        if not trusted:
            if metadata.truncated:
                limits.check_leading(count, count, metadata.n_features)
            else:
                limits.check_width(metadata.n_features)
                limits.check_fit(metadata.n_samples, metadata.n_features)
            limits.check_expansion(size, file.seek(0, io.SEEK_END))
        columns = Columns.model_validate_json(_document(archive, "columns"), strict=True)
        most_bytes = _largest_array_bytes(metadata)

        def array(name: str) -> Array:
            values = _member(archive, name, most_bytes)
            if values.dtype.kind != "f" or values.itemsize != 8:
                raise ValueError(f"{name} is not float64")
            return np.require(values, np.float64, ["C", "A"])

        def optional(name: str) -> Array | None:
            return array(name) if f"{name}.npy" in archive.namelist() else None

        sizes = metadata.calibration
        kind, spread = (Marginals, "squares") if metadata.truncated else (Moments, "spread")
        moments = kind(metadata.n_samples, array("shift"), array("offset"), array(spread), optional("bounds"))
        model = Model(
            metadata.settings,
            moments,
            array("scale"),
            array("eigenvalues"),
            array("components"),
            optional("cv_rmse"),
            Calibration(array("quantiles"), array("overlap"), sizes.n_rows, sizes.lone_share) if sizes else None,
            optional("tolerance"),
            is_imported=metadata.imported,
            knows_variances=metadata.knows_variances,
            empty_components=optional("empty_components"),
        )
        verify_shapes(model, metadata.n_features, metadata.rank, metadata.n_empty)
        if not trusted:
            verify_components(model)
        if (len(columns.features), len(columns.with_target)) != (model.n_features, moments.width):
            raise ValueError("its names do not match its arrays")
        return StoredModel(model, columns, metadata.history)


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError) as error:
        raise _damaged(str(error)) from None
    except (InvalidTable, UnreadableBody, OverflowError):
        raise _damaged("it holds something other than whole numeric arrays") from None


def _largest_array_bytes(metadata: Metadata) -> int:
    """Of the components, the spread or the quantiles, with room for a target."""
    width = metadata.n_features + 1
    rows = metadata.rank + metadata.n_empty if metadata.truncated else min(width, metadata.n_samples)
    return 8 * width * max(rows, 2 * len(TAILS))


def _size(member: zipfile.ZipInfo) -> int:
    if member.compress_type == zipfile.ZIP_STORED and member.file_size != member.compress_size:
        raise ValueError("its directory contradicts itself")
    return member.file_size


def _damaged(reason: str) -> InvalidModelFile:
    return InvalidModelFile(f"The file is damaged, or is not a model: {shorten(reason, 150)}.")


def _metadata(archive: zipfile.ZipFile) -> Metadata:
    document = _document(archive, "metadata")
    fields = orjson.loads(document)
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if version == 1:
        document = orjson.dumps(_from_version_1(fields))
    elif version != FORMAT_VERSION:
        raise InvalidModelFile(
            f"The file has format version {quote(version)}, and this release reads up to {FORMAT_VERSION}. "
            "Open a newer file with a newer pca-service."
        )
    return Metadata.model_validate_json(document, strict=True)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Its arrays serve as they are. It has no quantiles, and knew one way to fill gaps."""
    if isinstance(history := fields.get("history"), dict) and history.pop("fills_with_mean", False):
        history["fills"] = "mean"
    return fields | {"format_version": 2}


def _document(archive: zipfile.ZipFile, name: str) -> bytes:
    return _member(archive, name, _LONGEST[name]).tobytes()


def _member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> np.ndarray[Any, Any]:
    member = archive.getinfo(f"{name}.npy")
    is_too_large = member.file_size > most_bytes + _NPY_HEADER_BYTES
    if is_too_large or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is larger than the model's sizes allow, or oddly compressed")
    with archive.open(member) as stream:
        return npy.view(stream.read(member.file_size + 1))  # reading to the end checks the checksum
