"""Rows of figures, the targets they are held to, and their Markdown."""

import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
from packaging.requirements import Requirement
from threadpoolctl import threadpool_info


class Failure(Exception):
    """A wrong answer, a refusal or a dead process: the row gets no figures."""


@dataclass(frozen=True)
class Goal:
    measured: float
    label: str
    at_least: float | None = None
    at_most: float | None = None
    otherwise: "Goal | None" = None

    @property
    def met(self) -> bool:
        inside = self.measured <= self.at_most if self.at_least is None else self.measured >= self.at_least
        return inside or bool(self.otherwise and self.otherwise.met)

    def cells(self) -> dict[str, str]:
        target = f"≤ {self.at_most:g}" if self.at_least is None else f"≥ {self.at_least:g}"
        cells = {"Measured": number(self.measured) + self.label, "Target": target}
        if self.otherwise:
            cells = {key: f"{text}, or {self.otherwise.cells()[key]}" for key, text in cells.items()}
        return cells | {"Result": "met" if self.met else "**missed**"}


@dataclass(frozen=True)
class Row:
    figures: dict[str, object]
    goals: list[Goal] = field(default_factory=list)


@dataclass
class Report:
    only: str
    quick: bool
    rows: dict[str, Row] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    failed: bool = False

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 3

    @property
    def missed(self) -> bool:
        return not all(goal.met for row in self.rows.values() for goal in row.goals)

    def scaled(self, count: int) -> int:
        return count // 10 if self.quick else count

    def add(self, name: str, measure: Callable[..., Row], *arguments: object) -> Row | None:
        """Measure a row if it is wanted. One that fails says why, and the others still run."""
        if not re.search(self.only, name, re.IGNORECASE):
            self.skipped.append(name)
            return None
        print(f"{name} ...", file=sys.stderr, flush=True)
        try:
            self.rows[name] = measure(*arguments)
        except (Failure, OSError) as failure:
            print(f"  failed: {failure}", file=sys.stderr)
            self.rows[name] = Row({"Failed": " ".join(str(failure).split()).replace("|", "/")[:200]})
            self.failed = True
            return None
        row = self.rows[name]
        print(" ", *row.figures.values(), *(goal.cells()["Measured"] for goal in row.goals), sep=" | ", file=sys.stderr)
        return row

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row.figures))
        verdicts = ["Measured", "Target", "Result"]
        lines = [["Work", *columns, *verdicts], ["---"] * (1 + len(columns) + len(verdicts))]
        for name, row in self.rows.items():
            figures = [str(row.figures.get(column, "")) for column in columns]
            goals = ["<br>".join(goal.cells()[key] for goal in row.goals) for key in verdicts]
            lines.append([name, *figures, *goals])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')} kernel, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    ours = ["pca-service", "fastapi", "uvicorn", "uvloop", "httptools", "scikit-learn"]
    lines = [
        f"Machine: {processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores "
        f"shared by client and server, {psutil.virtual_memory().total / 1e9:.0f} GB, Linux",
        f"Python {platform.python_version()}, NumPy {np.__version__} on {', '.join(blas)}",
        ", ".join(f"{package} {version(package)}" for package in ours),
    ]
    for file in sorted(Path(__file__).parent.glob("peers/requirements/*.txt")):
        pins = [Requirement(line) for line in file.read_text().splitlines() if not line.startswith("#")]
        notable = [pin for pin in pins if pin.name.removesuffix("-cpu") in (file.stem, *ours)]
        used = [f"{pin.name}{pin.specifier}" for pin in notable if not pin.marker or pin.marker.evaluate()]
        lines.append(f"Peer {file.stem}: {', '.join(used).replace('==', ' ')}")
    return "\n".join(f"- {line}" for line in lines)
