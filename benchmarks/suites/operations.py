"""Every operation on a small table, a long one and a wide one, through curl and the Python client. Rows go both ways
as npy. curl's time is its own count, which leaves out starting it. `/choose-k` is set against a fit on its first call
for each new model, so no cache helps it."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.client import HOST, Request
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Fleet, Ours, Reference
from benchmarks.tables import components_for, frame, gaps, sample_rows, to_json
from benchmarks.timing import Timing, latencies, seconds_for
from pca_client import Client

MODEL, PLAIN, UNCENTRED = "regression", "other", "uncentred"
Ways = tuple[Callable[[], Request], Callable[[], object]]
"""What builds the request for curl, and the same call through the client."""


def run(report: Report) -> None:
    for count, width in [(150, 4), (report.scaled(100_000), 100), (report.scaled(10_000), 768)]:
        with Fleet(Reference.of(sample_rows(count, width))) as fleet:
            _on_one_table(report, fleet, f"{count:,} x {width}")
            report.add(f"Start-up, then a transform of 1 x {width}", _restart, report, fleet)
    count = report.scaled(10_000)
    report.add(f"GET /models, with {count:,} stored", _listing, report, count)


def _on_one_table(report: Report, fleet: Fleet, shape: str) -> None:
    rows = fleet.reference.rows
    k, target = components_for(rows.shape[1]), f"x{rows.shape[1] + 1}"
    with_target = np.column_stack([rows, rows[:, 0] + np.sin(np.arange(len(rows)))])
    with_gaps, scores = np.where(gaps(rows), np.nan, rows), rows[:, :k].copy()

    @cache
    def server() -> Ours:
        ours = fleet.get(Ours)
        ours.fit(with_target, "Arrow", target=target, model_id=MODEL).send()
        ours.fit(rows[::-1] + 1, "npy", model_id=PLAIN).send()
        ours.fit(rows, "npy", model_id=UNCENTRED, center=False, scaling="none").send()
        return ours

    @cache
    def client() -> Client:
        return fleet.enter_context(Client(f"http://{HOST}:{server().port}", trust_env=False))

    model = cache(lambda: client().model(MODEL))

    def send(path: str, table: np.ndarray = rows, form: str = "npy", **options: object) -> Request:
        return server().post(path, table, form, model_id=MODEL, **options)

    def score(path: str, table: np.ndarray = rows, **options: object) -> Request:
        return replace(request := send(path, table, **options), accept=request.content_type)

    def call(method: str, path: str, **body: object) -> Request:
        return Request(server().port, method, path, to_json(body))

    def get(part: str, by_client: Callable[[], object]) -> Ways:
        return lambda: server().get(f"/models/{MODEL}{part}"), by_client

    def analyse(path: str, method: str, table: np.ndarray = rows, **options: object) -> Ways:
        return (
            lambda: server().post(path, table, "npy", **options),
            lambda: getattr(client(), method)(table, **options),
        )

    @cache
    def arrays() -> dict[str, object]:
        pca = fleet.reference.pipeline[-1]
        known = {
            "total_variance": pca.explained_variance_[0] / pca.explained_variance_ratio_[0],
            "n_samples": len(rows),
        }
        return known | {"mean": pca.mean_, "components": pca.components_.copy(), "eigenvalues": pca.explained_variance_}

    for form in ("JSON", "npy") if rows.shape[1] == 768 else ():
        report.add(f"/choose-k against /fit, {shape}, {form}", _choose_k, report, fleet, form)
        for path in ("/outliers", "/predict"):
            name = f"{path} against /transform, {shape}, {form}"
            report.add(name, _against_transform, report, partial(send, form=form), path)
    fit, named, both = partial(analyse, "/fit", "fit"), frame(with_target), [fleet.reference.model_id, PLAIN]
    operations: dict[str, Ways] = {
        "Fit": fit(),
        "Fit with `max_components`": fit(max_components=k),
        "Fit with `target`": (
            lambda: server().post("/fit", with_target, "Arrow", target=target),
            lambda: client().fit(named, target=target),
        ),
        "Fit with `base_model`": fit(base_model=PLAIN),
        "Fit with `align_to`": fit(align_to=PLAIN),
        "Fit with `robust`": fit(robust=True),
        "Fit with `missing=estimate`": fit(with_gaps, missing="estimate"),
        "`POST /components`": analyse("/components", "decompose", n_components=k),
        "`POST /explained-variance`": analyse("/explained-variance", "explained_variance"),
        "`POST /preview`": analyse("/preview", "preview"),
        "Merge": (lambda: call("POST", "/merge", model_ids=both), lambda: client().merge(both)),
        "Import arrays": (lambda: call("POST", "/models", **arrays()), lambda: client().import_arrays(**arrays())),
        "Transform": (partial(score, "/transform"), lambda: model().transform(rows)),
        "Transform with `missing=estimate`": (
            partial(score, "/transform", with_gaps, missing="estimate"),
            lambda: model().transform(with_gaps, missing="estimate"),
        ),
        "Inverse transform": (partial(score, "/inverse-transform", scores), lambda: model().inverse_transform(scores)),
        "Predict": (partial(score, "/predict"), lambda: model().predict(rows)),
        "Outliers, as JSON": (partial(send, "/outliers"), lambda: model().outliers(rows)),
        "Report with rows": (partial(send, "/report"), lambda: model().report(rows)),
        "Choose k by `recall`": (
            lambda: server().post("/choose-k", rows, "npy", model_id=UNCENTRED, method="recall"),
            lambda: client().model(UNCENTRED).choose_k(rows, method="recall"),
        ),
        "Choose k by `parallel`": (
            lambda: server().get(f"/choose-k?model_id={MODEL}&method=parallel"),
            lambda: model().choose_k(method="parallel"),
        ),
        "Summary": get("", lambda: client().model(MODEL)),
        "Components": get("/components", lambda: model().components()),
        "Covariance": get("/covariance", lambda: model().covariance()),
        "Loadings": get("/loadings", lambda: model().loadings()),
        "Varimax": get("/loadings?rotation=varimax", lambda: model().loadings(rotation="varimax")),
        "Regression": get("/regression", lambda: model().regression()),
        "Scree plot, SVG": get("/scree.svg", lambda: model().scree()),
        "Scree plot, PNG": get("/scree.png", lambda: model().scree("png")),
        "Report": get("/report", lambda: model().report()),
        "ONNX": get("/onnx", lambda: model().onnx()),
        "Model file": get("/file", lambda: model().save(server().folder / "saved.npz")),
        "Move an alias": (
            lambda: call("PUT", "/aliases/live", model_id=PLAIN),
            lambda: client().set_alias("live", PLAIN),
        ),
    }
    for name, ways in operations.items():
        report.add(f"{name}, {shape}", _both_ways, report, *ways)
    report.add(f"PUT /models/ID/file, {shape}", _import_and_delete, report, server)


def _both_ways(report: Report, build: Callable[[], Request], by_client: Callable[[], object]) -> Row:
    first, *later = _curl(build(), 1 + report.rounds)
    by_client()
    client = Timing.of([seconds_for(by_client) for _ in range(report.rounds)])
    return Row({"Time": Timing.of(later), "The client": client, "Beside": f"first call: {duration(first)}"})


def _curl(request: Request, count: int) -> list[float]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(request.body)
        command = [
            "curl",
            "-sS",
            "--fail",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{time_total}",
            "-X",
            request.method,
        ]
        command += ["-H", f"Content-Type: {request.content_type}", "-H", f"Accept: {request.accept}"]
        command += ["-T", file.name] * bool(request.body) + [f"http://{HOST}:{request.port}{request.path}"]
        results = [subprocess.run(command, capture_output=True, text=True) for _ in range(count)]
    if failed := [result.stderr for result in results if result.returncode]:
        raise Failure(failed[0])
    return [float(result.stdout) for result in results]


def _against_transform(report: Report, build: Callable[[str], Request], path: str) -> Row:
    requests = {"Time": build(path), "Beside": build("/transform")}
    for request in requests.values():
        request.send()
    timings = latencies(requests, report.rounds)
    return Row(timings, [Goal(timings["Beside"].speedup_over(timings["Time"]), "x the time", at_most=2)])


def _choose_k(report: Report, fleet: Fleet, form: str) -> Row:
    server = fleet.get(Ours)
    fit = server.checked_fit(fleet.reference, form)
    fitting = latencies({"fit": fit}, report.rounds)["fit"]
    fresh = (server.get(f"/choose-k?model_id={fit.json()['model_id']}") for _ in range(report.rounds))
    choosing = Timing.of([seconds_for(request.send) for request in fresh])
    goal = Goal(choosing.median / fitting.median, "x the time", at_most=0.1)
    return Row({"Time": choosing, "Beside": fitting}, [goal])


def _import_and_delete(report: Report, server: Callable[[], Ours]) -> Row:
    file, port = server().get(f"/models/{MODEL}/file").send(), server().port
    put = Request(port, "PUT", "/models/copy/file", file, "application/octet-stream")
    delete = Request(port, "DELETE", "/models/copy")
    seconds = [(seconds_for(put.send), seconds_for(delete.send)) for _ in range(3 * report.rounds)]
    importing, deleting = map(Timing.of, zip(*seconds, strict=True))
    return Row({"Time": importing, "Beside": f"DELETE: {deleting}"})


def _restart(report: Report, fleet: Fleet) -> Row:
    server, seconds = fleet.get(Ours), []
    transform = server.checked_transform(fleet.reference, fleet.reference.rows[:1])
    for _ in range(report.rounds):
        server.kill()
        seconds.append((seconds_for(server.start), seconds_for(transform.send)))
    starting, first = map(Timing.of, zip(*seconds, strict=True))
    return Row({"Time": starting, "Beside": f"first transform: {first}"})


def _listing(report: Report, count: int) -> Row:
    with Ours() as server:
        fit = server.start().fit(sample_rows(150, 4), "npy")
        for _ in range(count):
            fit.send()
        server.kill()
        first, *later = _curl(server.start().get("/models"), 1 + report.rounds)
        if (listed := len(server.model_ids())) != count:
            raise Failure(f"{listed} models are listed, of {count}")
        return Row({"Time": Timing.of(later), "Beside": f"first call: {duration(first)}"})
