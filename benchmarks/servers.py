"""Our service and its peers: how each is started, given a model, and asked for the same work."""

import io
import json
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import numpy as np
import orjson
from sklearn.pipeline import Pipeline

from benchmarks.client import HOST, Request
from benchmarks.peers import pipelines
from benchmarks.processes import OUR_BIN, NotInstalled, Process, environment, free_port
from benchmarks.tables import FORMATS, JSON, components_for, require_close, to_json
from benchmarks.timing import Timing


class Reference(NamedTuple):
    """A model that every server is given, and the scikit-learn pipeline whose answers they must match."""

    model_id: str
    rows: np.ndarray
    pipeline: Any

    @classmethod
    def of(cls, rows: np.ndarray, model_id: str = "reference") -> Self:
        return cls(model_id, rows, pipelines.fit(rows, components_for(rows.shape[1])))

    def projection(self) -> dict[str, np.ndarray]:
        """Scores are `rows @ weights - offset`. The pipeline may be a bare PCA."""
        pca = self.pipeline[-1] if isinstance(self.pipeline, Pipeline) else self.pipeline
        mean, scale = (pca.mean_, 1) if pca is self.pipeline else (self.pipeline[0].mean_, self.pipeline[0].scale_)
        weights = np.ascontiguousarray((pca.components_ / scale).T)
        return {"weights": weights, "offset": mean @ weights}

    def require_fit(self, who: str, summary: dict[str, Any]) -> None:
        expected = self.pipeline[-1].explained_variance_ratio_
        require_close(who, summary["explained_variance_ratio"][: len(expected)], expected)


class Server(Process):
    name: str
    health = "/health"

    def __init__(self, *flags: object, access_log: bool = False) -> None:
        super().__init__()
        self.flags, self.access_log = flags, access_log
        self.port = free_port()
        self.registry = self.folder / "models"
        self.registry.mkdir()

    def spawn(self) -> None:
        raise NotImplementedError

    def start(self) -> Self:
        self.spawn()
        self.wait_until(self._answers)
        return self

    def add_model(self, reference: Reference) -> None:
        pipelines.store(reference.pipeline, self.registry, reference.model_id)

    def get(self, path: str) -> Request:
        return Request(self.port, "GET", path)

    def post(self, path: str, rows: np.ndarray, form: str = "JSON", **options: object) -> Request:
        _, content_type, encode, _ = FORMATS[form]
        if content_type == JSON:
            body = to_json(options | {"data": orjson.Fragment(encode(rows))})
            return Request(self.port, "POST", path, body)
        return Request(self.port, "POST", f"{path}?{urlencode(options)}", encode(rows), content_type)

    def fit(self, rows: np.ndarray, form: str) -> Request:
        path = f"/fit/{FORMATS[form].route}"
        return self.post(path, rows, form, n_components=components_for(rows.shape[1]))

    def transform(self, model_id: str, rows: np.ndarray, form: str) -> Request:
        return self.post(f"/transform/{FORMATS[form].route}", rows, form, model_id=model_id)

    def scores(self, reply: bytes, form: str) -> Any:
        decode = FORMATS[form].decode
        return decode(io.BytesIO(reply)) if decode else orjson.loads(reply)["scores"]

    def checked_fit(self, reference: Reference, form: str) -> Request:
        request = self.fit(reference.rows, form)
        reference.require_fit(self.name, request.json())
        return request

    def checked_transform(self, reference: Reference, rows: np.ndarray, form: str = "JSON") -> Request:
        request = self.transform(reference.model_id, rows, form)
        require_close(self.name, self.scores(request.send(), form), reference.pipeline.transform(rows))
        return request

    def _answers(self) -> bool:
        with suppress(ConnectionError):
            self.get(self.health).send()
            return True
        return False


class Ours(Server):
    name = "pca-service"

    def spawn(self) -> None:
        place = ["--host", HOST, "--port", self.port, "--registry", self.registry]
        quiet = [] if self.access_log else ["--no-access-log"]
        self.launch(OUR_BIN / "pca-service", "serve", *place, *quiet, *self.flags)

    def add_model(self, reference: Reference) -> None:
        self.fit(reference.rows, "Arrow", model_id=reference.model_id).send()  # with column names

    def fit(self, rows: np.ndarray, form: str, **options: object) -> Request:
        k = components_for(rows.shape[1])
        return self.post("/fit", rows, form, n_components=k, ddof=0, **_filling(form), **options)

    def transform(self, model_id: str, rows: np.ndarray, form: str) -> Request:
        request = self.post("/transform", rows, form, model_id=model_id, **_filling(form))
        return replace(request, accept=request.content_type) if FORMATS[form].decode else request

    def model_ids(self) -> set[str]:
        found, query = set(), {}
        while True:
            page = self.get(f"/models?{urlencode(query)}").json()
            found.update(model["model_id"] for model in page["models"])
            if not page.get("next_cursor"):
                return found
            query = {"cursor": page["next_cursor"]}


class Plain(Server):
    name = "FastAPI + scikit-learn"
    module = "plain"

    def spawn(self) -> None:
        command = [environment("plain") / "uvicorn", f"benchmarks.peers.{self.module}:app"]
        quiet = [] if self.access_log else ["--no-access-log"]
        self.launch(*command, "--host", HOST, "--port", self.port, *quiet, MODELS=self.registry)


class Lean(Plain):
    name = "FastAPI + NumPy + orjson"
    module = "lean"

    def add_model(self, reference: Reference) -> None:
        np.savez(self.registry / reference.model_id, **reference.projection())


class BareSocket(Lean):
    """It holds one model."""

    name = "A bare socket"

    def spawn(self) -> None:
        # As in the service, BLAS's threads stop spinning soon, and leave the client a core.
        variables = {"MODELS": self.registry, "OPENBLAS_THREAD_TIMEOUT": 18}
        self.launch(sys.executable, "-m", "benchmarks.peers.bare_socket", self.port, **variables)


class BentoML(Server):
    name = "BentoML"
    health = "/readyz"

    def spawn(self) -> None:
        command = [environment("bentoml") / "bentoml", "serve", "benchmarks.peers.bento:Pca"]
        variables = {"MODELS": self.registry, "BENTOML_HOME": self.folder, "BENTOML_DO_NOT_TRACK": True}
        self.launch(*command, "--host", HOST, "--port", self.port, **variables)


class MLServer(Server):
    name = "MLServer"
    health = "/v2/health/ready"

    def spawn(self) -> None:
        settings = {
            "host": HOST,
            "http_port": self.port,
            "grpc_port": free_port(),
            "parallel_workers": 0,  # a worker pool would pickle every request
            "debug": False,  # its access log
            "gzip_enabled": False,
            "metrics_endpoint": None,
            "metrics_dir": str(self.folder / "metrics"),
            "environments_dir": str(self.folder / "environments"),
        }
        (self.registry / "settings.json").write_text(json.dumps(settings))
        self.launch(environment("mlserver") / "mlserver", "start", self.registry)

    def add_model(self, reference: Reference) -> None:
        pipelines.store(reference.pipeline, self.registry, "model")
        settings = {
            "name": reference.model_id,
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib", "extra": {"predict_fn": "transform"}},
        }
        (self.registry / "model-settings.json").write_text(json.dumps(settings))
        Request(self.port, "POST", f"/v2/repository/models/{reference.model_id}/load").send()

    def transform(self, model_id: str, rows: np.ndarray, form: str) -> Request:
        tensor = {"name": "rows", "datatype": "FP64", "shape": rows.shape, "data": rows.ravel()}
        return Request(self.port, "POST", f"/v2/models/{model_id}/infer", to_json({"inputs": [tensor]}))

    def scores(self, reply: bytes, form: str) -> Any:
        tensor = orjson.loads(reply)["outputs"][0]
        return np.reshape(tensor["data"], tensor["shape"])


class Fleet(ExitStack):
    """Servers that hold one model. Each starts when first needed, so a row that is skipped costs nothing."""

    def __init__(self, reference: Reference | None = None, access_log: bool = False) -> None:
        super().__init__()
        self.reference, self._access_log = reference, access_log
        self._running: dict[type[Server], Server] = {}
        self.absent: dict[str, str] = {}

    def get(self, kind: type[Server]) -> Server:
        if kind not in self._running:
            flags = ("--max-json-mb", 512) if kind is Ours else ()
            server = self.enter_context(kind(*flags, access_log=self._access_log)).start()
            if self.reference:
                server.add_model(self.reference)
            self._running[kind] = server
        return self._running[kind]

    def installed(self, *kinds: type[Server]) -> list[Server]:
        servers = []
        for kind in kinds:
            try:
                servers.append(self.get(kind))
            except NotInstalled as reason:
                self.absent[kind.name] = str(reason)
        return servers


def with_memory(servers: list[Server], timings: dict[str, Timing]) -> dict[str, Timing]:
    return timings | {server.name: timings[server.name].with_memory(server.peak_mb()) for server in servers}


def _filling(form: str) -> dict[str, str]:
    return {"missing": "mean"} if FORMATS[form].route in ("nullable", "gappy") else {}
