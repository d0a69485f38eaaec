"""Run benchmark suites, and print a Markdown table for each. Needs Linux and wrk."""

import argparse
import signal
import sys
from importlib import import_module

from benchmarks.report import Report, describe_machine

DEFAULT = ["leading", "peers", "formats", "embeddings", "core", "operations", "streaming"]
RELIABILITY = ["kills", "soak"]
SUITES = [
    *DEFAULT,
    "calibrating",
    "client",
    "sparse_input",
    "shapes",
    "workers",
    "jobs",
    "scoring_jobs",
    "replicas",
    "load",
    "memory",
    *RELIABILITY,
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", default=DEFAULT, help=f"{', '.join(SUITES)} (default: the first {len(DEFAULT)})"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="run the rows whose name has a match")
    parser.add_argument("--quick", action="store_true", help="one round on less data: a smoke test")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no server is left behind

    print(describe_machine())
    reports = {}
    for name in options.suites:
        suite = import_module(f"benchmarks.suites.{name}")
        report = reports[name] = Report(options.only, options.quick)
        suite.run(report)
        if report.rows:
            print(f"\n## {name}\n\n{suite.__doc__.strip()}\n\n{report.markdown()}", flush=True)
        else:
            print(f"{name} has no such row. It has:", *report.skipped, sep="\n  ", file=sys.stderr)
    ran = any(report.rows for report in reports.values())
    broken = any(report.failed or (name in RELIABILITY and report.missed) for name, report in reports.items())
    return int(broken or not ran)


if __name__ == "__main__":
    sys.exit(main())
