"""The bar chart of speed-ups."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.report import Report, number

COLOURS = {True: "#2b7bba", False: "#e08a2e"}


def draw_speedups(report: Report, path: Path) -> None:
    """One bar for each row's first goal, with a mark at its target."""
    names, goals = list(report.rows), [row.goals[0] for row in report.rows.values()]
    figure = Figure(figsize=(9, 1.5 + 0.28 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, [goal.measured for goal in goals], color=[COLOURS[goal.met] for goal in goals])
    marks = axes.scatter([goal.at_least for goal in goals], names, marker="|", s=170, color="black")
    values = axes.secondary_yaxis("right")
    values.set_yticks(range(len(goals)), [f"{number(goal.measured)}x" for goal in goals])
    axes.set_title("pca-service against the fastest of FastAPI + scikit-learn, MLServer and BentoML", x=0.3)
    axes.set_xlabel("Times as fast")
    axes.margins(x=0.03, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    handles = [Patch(color=COLOURS[True]), Patch(color=COLOURS[False]), marks]
    figure.legend(handles, ["met", "missed", "target"], loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=120)
