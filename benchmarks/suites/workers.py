"""Two workers against one, with wrk on the same cores. A worker's share is of the processor time that both used."""

from benchmarks.report import Goal, Report, Row
from benchmarks.servers import Ours, Reference
from benchmarks.tables import sample_rows
from benchmarks.timing import throughputs

CONNECTIONS = 16


def run(report: Report) -> None:
    reference = Reference.of(sample_rows(2_000, 100))
    for count in (100, 1_000):
        report.add(f"Transform {count:,} x 100, {CONNECTIONS} connections", _compare, report, reference, count)


def _compare(report: Report, reference: Reference, count: int) -> Row:
    with Ours("--workers", 2) as two, Ours() as one:
        requests = {}
        for name, server in {"Two workers": two, "One worker": one}.items():
            server.start().add_model(reference)
            requests[name] = server.checked_transform(reference, reference.rows[:count])
        throughputs(requests, 1, CONNECTIONS)  # the second worker may still be starting
        before = two.processor_seconds()
        timings = throughputs(requests, 2 * report.rounds, CONNECTIONS)
        used = [seconds - before[process] for process, seconds in two.processor_seconds().items()]
    speedup = timings["Two workers"].speedup_over(timings["One worker"])
    share = Goal(100 * max(used) / sum(used), "% on the busier", at_most=60)
    return Row(timings, [Goal(speedup, "x as fast", at_least=1.5), share])
