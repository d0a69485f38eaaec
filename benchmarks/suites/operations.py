"""Our other operations, on a small table and a large one. `/choose-k` is timed on its first call for each new
model, so no cache helps it. Other rows give the first call beside the later ones."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from benchmarks.client import Request
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Fleet, Ours, Reference
from benchmarks.tables import components_for, sample_rows, to_json
from benchmarks.timing import Timing, latencies, seconds_for

MODEL = "/models/regression"
READS = [
    *(f"{MODEL}{part}" for part in ("", "/components", "/covariance", "/file", "/regression", "/loadings")),
    *(f"{MODEL}/{part}" for part in ("loadings?rotation=varimax", "scree.svg", "scree.png", "report")),
    "/explained-variance?model_id=regression",
    "/choose-k?model_id=regression&method=parallel",
]


def run(report: Report) -> None:
    for count, width in [(150, 4), (report.scaled(10_000), 768)]:
        with Fleet(Reference.of(sample_rows(count, width))) as fleet:
            _on_one_table(report, fleet, f"{count:,} x {width}")
            report.add(f"Start-up, then a transform of 1 x {width}", _restart, report, fleet)
    count = report.scaled(10_000)
    report.add(f"GET /models, with {count:,} stored", _listing, report, count)


def _on_one_table(report: Report, fleet: Fleet, shape: str) -> None:
    rows = fleet.reference.rows
    k = components_for(rows.shape[1])

    @cache
    def server() -> Ours:
        ours = fleet.get(Ours)
        fit_regression(ours, model_id="regression").send()
        ours.fit(rows[::-1] + 1, "npy", model_id="other").send()
        return ours

    def fit_regression(ours: Ours, **options: object) -> Request:
        table = np.column_stack([rows, rows[:, 0] + np.sin(np.arange(len(rows)))])
        return ours.post("/fit", table, "Arrow", target=f"x{table.shape[1]}", n_components=k, **options)

    def send(path: str, table: np.ndarray = rows, form: str = "npy") -> Request:
        return server().post(path, table, form, model_id="regression")

    def call(method: str, path: str, **body: object) -> Request:
        return Request(server().port, method, path, to_json(body))

    for form in ("JSON", "npy") if rows.shape[1] == 768 else ():
        report.add(f"/choose-k against /fit, {shape}, {form}", _choose_k, report, fleet, form)
        for path in ("/outliers", "/predict"):
            name = f"{path} against /transform, {shape}, {form}"
            report.add(name, _against_transform, report, partial(send, form=form), path)
    requests = {f"GET {path.replace('regression', 'ID', 1)}": partial(_get, server, path) for path in READS}
    requests |= {f"POST {path}": partial(send, path) for path in ("/outliers", "/predict", "/report")}
    requests |= {
        "POST /inverse-transform": partial(send, "/inverse-transform", rows[:, :k]),
        "POST /explained-variance": lambda: server().post("/explained-variance", rows, "npy"),
        "POST /fit with target": lambda: fit_regression(server()),
        "POST /fit with base_model": lambda: server().post("/fit", rows, "npy", base_model="other"),
        "POST /fit with align_to": lambda: server().fit(rows, "npy", align_to="other"),
        "POST /merge": lambda: call("POST", "/merge", model_ids=[fleet.reference.model_id, "other"]),
        "PUT /aliases/NAME": lambda: call("PUT", "/aliases/live", model_id="other"),
    }
    for name, build in requests.items():
        report.add(f"{name}, {shape}", _alone, report, build)
    report.add(f"PUT /models/ID/file, {shape}", _import_and_delete, report, server)


def _get(server: Callable[[], Ours], path: str) -> Request:
    return server().get(path)


def _alone(report: Report, build: Callable[[], Request]) -> Row:
    request = build()
    first = seconds_for(request.send)
    return Row(latencies({"Time": request}, report.rounds) | {"Beside": f"first call: {duration(first)}"})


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
    file, port = server().get(f"{MODEL}/file").send(), server().port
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
        row = _alone(report, partial(server.start().get, "/models"))
        if (listed := len(server.model_ids())) != count:
            raise Failure(f"{listed} models are listed, of {count}")
        return row
