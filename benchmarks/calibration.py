"""How many healthy new rows the outlier limits flag: python -m benchmarks.calibration"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np

from pca_core import Model, fit
from pca_core.arrays import Array
from pca_core.limits import LimitKind, control_limits
from pca_core.model import Scaling
from pca_core.outliers import find_outliers

GASOLINE = Path(__file__).parents[1] / "tests" / "data" / "gasoline.csv"
SPECTRA = ("flat", "decaying", "three factors")
COLUMNS: tuple[tuple[LimitKind, float], ...] = (("calibrated", 0.95), ("calibrated", 0.99), ("textbook", 0.95))
# Rows, features, and fits per case: the fewer the rows, the more one fit's rate varies.
SHAPES = (
    (4, 2, 200),
    (10, 5, 100),
    (20, 10, 40),
    (100, 50, 8),
    (500, 50, 3),
    (5000, 50, 1),
    (1536, 768, 1),
    (60, 50, 10),
    (20, 200, 20),
    (60, 400, 8),
    (200, 2000, 2),
)


def gaussian_rows(random: np.random.Generator, count: int, width: int, spectrum: str) -> Array:
    """Rows whose covariance has this spectrum, along directions that mix all the features."""
    place = np.arange(1.0, width + 1)
    variances = {"flat": place**0, "decaying": place**-1.5, "three factors": 1 + width / place * (place <= 3)}
    rows = random.standard_normal((count, width)) * np.sqrt(variances[spectrum])
    waves = np.fft.fft(rows[:, random.permutation(width)], norm="ortho")
    return waves.real + waves.imag  # Hartley's transform: a rotation that needs no p x p matrix


def flag_rates(model: Model, rows: Array, k: int) -> list[float]:
    limits = (control_limits(model, k, confidence, kind) for kind, confidence in COLUMNS)
    return [float(find_outliers(model, rows, k, each).is_outlier.mean()) for each in limits]


def gaussian_cases(n: int, p: int, fits: int) -> Iterator[Array]:
    """The mean rates for each spectrum, scaling and choice of k."""
    random = np.random.default_rng(0)
    for spectrum, scaling in product(SPECTRA, get_args(Scaling)):
        rates = []
        for _ in range(fits):
            rows = gaussian_rows(random, n + max(4000 // fits, 500), p, spectrum)
            model = fit(rows[:n], scaling=scaling)
            choices = (1, min(3, p), model.resolve_k(variance=0.95), model.rank)
            by_k = {k: flag_rates(model, rows[n:], k) for k in set(choices)}
            rates.append([by_k[k] for k in choices])
        yield from np.mean(rates, axis=0)


def gasoline_rates(scaling: Scaling, k: int) -> Array:
    """Each of the 60 spectra against a model of the other 59."""
    rows = np.loadtxt(GASOLINE, delimiter=",", skiprows=1, usecols=range(-401, 0))
    models = (fit(np.delete(rows, row, axis=0), scaling=scaling) for row in range(len(rows)))
    return np.array([flag_rates(model, rows[[row]], k) for row, model in enumerate(models)])


def main() -> None:
    headings = " | ".join(f"{kind} {confidence}" for kind, confidence in COLUMNS)
    print(f"| Rows x features | {headings} |\n|---|---|---|---|")
    for n, p, fits in SHAPES:
        spans = np.quantile(list(gaussian_cases(n, p, fits)), [0, 0.5, 1], axis=0).T
        cells = " | ".join(f"{median:.1%} ({low:.1%} to {high:.1%})" for low, median, high in spans)
        print(f"| {n:,} x {p:,} | {cells} |", flush=True)
    print(f"\n| Gasoline rows flagged, of 60 | {headings} |\n|---|---|---|---|")
    for scaling, k in product(get_args(Scaling)[:2], (2, 4, 10)):
        cells = " | ".join(f"{count:.0f}" for count in gasoline_rates(scaling, k).sum(axis=0))
        print(f"| `{scaling}`, k = {k} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
