"""A model's whole transform as an ONNX graph. The library is slow to load, so import this file on use."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
import orjson
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from pca_core.arrays import EPSILON
from pca_core.preprocessing import ROW_TOTAL, Step, needs_whole_rows
from pca_service.limits import Limits
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import OnnxOptions
from pca_service.tables.missing import as_numbers

# Those of 2022, so that old runtimes can load it too.
_OPSETS = [helper.make_opsetid("", 17)]
_TYPES = {"float64": TensorProto.DOUBLE, "float32": TensorProto.FLOAT}


def export(stored: StoredModel, options: OnnxOptions, limits: Limits) -> bytes:
    """It computes in float64 whatever its `dtype`, and takes off the mean first, so large means cost no digits."""
    model, graph = stored.model, _Graph(stored.model.n_features)
    k, kind = model.n_scores(options.n_components, options.variance), _TYPES[options.dtype]
    limits.check_result(k * model.n_features, "Ask for fewer components.")
    weights = model.axes[:k].T / model.scale[:, None]
    if model.settings.whiten:
        weights /= np.sqrt(model.eigenvalues[:k])

    rows = _features(graph, graph.add("Cast", "rows", to=TensorProto.DOUBLE), stored)
    if model.settings.center:
        rows = graph.add("Sub", rows, graph.constant(model.mean))
    scores = graph.add("MatMul", rows, graph.constant(weights))
    if options.normalize:
        is_zero = graph.add("Equal", graph.sum(graph.add("Abs", scores)), graph.constant(0.0))
        scores = graph.add("Where", is_zero, scores, _l2(graph, scores))
    graph.nodes.append(helper.make_node("Cast", [scores], ["scores"], to=kind))

    inputs = [helper.make_tensor_value_info("rows", kind, ["n", model.n_features])]
    outputs = [helper.make_tensor_value_info("scores", kind, ["n", k])]
    exported = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, stored.id, inputs, outputs, graph.constants),
        opset_imports=_OPSETS,
        producer_name="pca-service",
        producer_version=version("pca-service"),
    )
    helper.set_model_props(
        exported, {"model_id": stored.id, "features": orjson.dumps(stored.columns.features).decode()}
    )
    content: bytes = exported.SerializeToString()
    return content


class _Graph:
    """Each method adds a value, and returns its name."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := f"constant_{len(self.constants)}"))
        return name

    def sum(self, rows: str) -> str:
        return self.add("ReduceSum", rows, self.constant([1]))


def _features(graph: _Graph, cells: str, stored: StoredModel) -> str:
    """The rows as the model sees them. What it would refuse, or would estimate, is left as NaN or infinity."""
    columns = stored.columns
    for marker in dict.fromkeys(as_numbers(columns.na_values)):
        cells = graph.add("Where", graph.add("Equal", cells, graph.constant(marker)), graph.constant(np.nan), cells)
    rows = cells
    for step in columns.preprocess:
        rows = _STEPS[step](graph, rows)
    if stored.history.fills == "mean" and not needs_whole_rows(columns.preprocess):
        rows = graph.add("Where", graph.add("IsNaN", cells), graph.constant(stored.model.fitted_mean), rows)
    return rows


def _l2(graph: _Graph, rows: str) -> str:
    # Dividing by the largest cell first keeps the squares in range.
    rows = graph.add("Div", rows, graph.add("ReduceMax", graph.add("Abs", rows), axes=[1]))
    return graph.add("Div", rows, graph.add("Sqrt", graph.sum(graph.add("Mul", rows, rows))))


def _total(graph: _Graph, rows: str) -> str:
    sums = graph.sum(rows := _l2(graph, rows))
    is_positive = graph.add("Greater", sums, graph.constant(graph.width * EPSILON))
    shares = graph.add("Div", rows, graph.add("Where", is_positive, sums, graph.constant(np.nan)))
    return graph.add("Mul", shares, graph.constant(float(ROW_TOTAL)))


def _log(graph: _Graph, rows: str) -> str:
    return graph.add("Log", rows)


def _log1p(graph: _Graph, rows: str) -> str:
    """ONNX has no such operator. The ratio restores the digits that adding 1 loses (Goldberg, 1991)."""
    one = graph.constant(1.0)
    shifted = graph.add("Add", rows, one)
    ratio = graph.add("Div", rows, graph.add("Sub", shifted, one))
    return graph.add("Where", graph.add("Equal", shifted, one), rows, graph.add("Mul", _log(graph, shifted), ratio))


def _snv(graph: _Graph, rows: str) -> str:
    # Taking a cell off first is exact for a flat row, and keeps the digits of one on a high baseline.
    rows = graph.add("Sub", rows, graph.add("Gather", rows, graph.constant([0]), axis=1))
    centred = graph.add("Sub", rows, graph.add("ReduceMean", rows, axes=[1]))
    return graph.add("Mul", _l2(graph, centred), graph.constant(np.sqrt(graph.width - 1)))


_STEPS: dict[Step, Callable[[_Graph, str], str]] = {
    "l2": _l2,
    "total": _total,
    "log1p": _log1p,
    "log": _log,
    "snv": _snv,
}
