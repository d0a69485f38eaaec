"""How large T² and Q may be in a healthy row. SciPy is slow to load, so it is imported on use."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from pca_core.arrays import EPSILON, Array
from pca_core.calibration import Calibration
from pca_core.decomposition import faintest_share, rounding_error
from pca_core.errors import Imported, InvalidOption, Truncated
from pca_core.gaussian_rows import draw_held_out
from pca_core.model import Model

LimitKind = Literal["calibrated", "gaussian", "textbook"]

_THINNEST_TAIL = 0.002  # beyond this there are too few draws to count
_ENOUGH_ROWS = 200  # with fewer, limits are at least as wide as Gaussian rows would need
_MOST_FOR_CONSTANTS = 0.5  # of the false alarms, so that T² and Q keep the rest


@dataclass(frozen=True)
class ControlLimits:
    t2: float
    q: float | None
    """None when the components span every feature, which leaves no residual."""
    watch_constants: bool = False
    """Whether any change in a feature that was constant flags the row, however little it adds to Q."""
    kind: LimitKind = "textbook"
    """The method that was used, which is not `calibrated` for a model without quantiles."""


def control_limits(model: Model, k: int, confidence: float, kind: LimitKind) -> ControlLimits:
    if kind not in get_args(LimitKind):
        raise InvalidOption(f"limits is one of {', '.join(get_args(LimitKind))}, not {kind!r}.")
    if not 0 < confidence < 1:
        hint = f" For {confidence:g}%, give {confidence / 100:g}." if 1 < confidence < 100 else ""
        raise InvalidOption(f"confidence is a fraction between 0 and 1, not {confidence:g}.{hint}")
    k = model.resolve_k(k)
    false_alarms, watch_constants = 1 - confidence, kind != "textbook"
    if model.is_imported:
        _require_known_residual(model, k)
    if model.spectrum.residual and (kind != "calibrated" or model.calibration is None):
        raise Truncated(
            "limits other than those calibrated at the fit, which need every eigenvalue",
            "Fit every component, or use calibrated limits, which need a fit of ten rows or more with calibrate=true.",
        )
    if kind == "textbook":
        t2, q = _hotelling(model.n_samples, k, false_alarms), _jackson_mudholkar(model, k, confidence)
    elif kind == "gaussian" or model.calibration is None:
        kind, (t2, q) = "gaussian", _gaussian(model, k, false_alarms)
    else:
        # About as many new rows will move a constant feature as were alone in moving one.
        lone_share = model.calibration.lone_share
        watch_constants = lone_share <= _MOST_FOR_CONSTANTS * false_alarms
        t2, q = _calibrated(model, model.calibration, k, false_alarms - lone_share * watch_constants)
    q_limit = max(q, _rounding_limit(model)) if k < model.n_features else None
    return ControlLimits(t2, q_limit, watch_constants, kind)


def _require_known_residual(model: Model, k: int) -> None:
    if model.spectrum.residual:
        raise Imported("outlier limits, which need every component")
    if k == model.rank < model.n_features:  # Q would be held to this library's rounding, not that of the arrays
        raise Imported(f"outlier limits with all its {k} components, though a lower k will do")


def _calibrated(model: Model, calibration: Calibration, k: int, false_alarms: float) -> tuple[float, float]:
    tail = calibration.split(k, false_alarms)
    t2, q = calibration.limits(k, tail)
    if model.spectrum.residual or (calibration.reaches(tail) and calibration.n_rows >= _ENOUGH_ROWS):
        return t2, q
    least_t2, least_q = _gaussian(model, k, false_alarms)
    return max(t2, least_t2), max(q, least_q)


def _hotelling(n: int, k: int, tail: float) -> float:
    return k * (n**2 - 1) / (n * (n - k)) * _f_limit(k, n - k, tail)


def _jackson_mudholkar(model: Model, k: int, confidence: float) -> float:
    from scipy.special import chdtri, ndtri

    if k == model.rank:
        return 0
    unit = model.eigenvalues[k]  # cubes of the eigenvalues themselves could overflow
    first, second, third = (np.sum((model.eigenvalues[k:] / unit) ** power) for power in (1, 2, 3))
    h = 1 - 2 * first * third / (3 * second**2)
    if h <= 0:  # Box's approximation
        return float(unit * second / first * chdtri(first**2 / second, 1 - confidence))
    base = 1 + ndtri(confidence) * h * np.sqrt(2 * second) / first + second * h * (h - 1) / first**2
    return float(unit * first * max(base, 0) ** (1 / h))


def _gaussian(model: Model, k: int, false_alarms: float) -> tuple[float, float]:
    n, degrees = model.degrees + 1, model.degrees
    spans_the_data = model.rank < degrees or model.rank == np.count_nonzero(model.deviations)
    if k == model.rank and (spans_the_data or n == 2):  # Hotelling's law is then exact, and Q is rounding
        return _hotelling(n, k, false_alarms) * model.divisor / degrees, 0
    tail = false_alarms / (1 + (1 - false_alarms) ** 0.5)  # T² and Q are nearly independent (Šidák)
    k = min(k, model.rank - 1)  # a wide model loses a component with the row left out
    t2, q = draw_held_out(model.spectrum.ratios, degrees, k)
    # A new row had no part in the mean, nor in the scale. The scale matters for what other features leave
    # unexplained.
    power = model.settings.scale_power
    growth = (n + 1) / n * (1 + 2 * power * min(q.mean(), 1) / max(degrees - 2, 1))
    t2, q = t2 * growth, q * growth
    # Among close eigenvalues, chance gaps make the draws of T² too small. So its limit is never below that of
    # components known in advance, and Q gets half of the false alarms that this seems to save.
    t2_limit = max(_upper_limit(t2, tail), (n + 1) / n * k * _f_limit(k, degrees, tail))
    tail += max(tail - float(np.mean(t2 > t2_limit)), 0) * (1 - tail) / 2
    q_limit = _upper_limit(q, tail) * _student_factor(q, degrees, min(tail, 0.5)) * model.spectrum.total
    return t2_limit * model.divisor / degrees, q_limit * model.divisor / degrees


def _upper_limit(draws: Array, tail: float) -> float:
    """The value that a fraction `tail` of the draws exceed, their tail continued exponentially if need be."""
    counted = max(tail, _THINNEST_TAIL)
    limit = np.quantile(draws, 1 - counted)
    return float(limit + np.mean(draws[draws >= limit] - limit) * np.log(counted / tail))


def _student_factor(q: Array, degrees: int, tail: float) -> float:
    """Allows for the residual variance being an estimate.

    A drawn row is part of that estimate, so its Q follows a beta law where a new row's follows an F law.
    """
    from scipy.special import betainccinv

    # The number of equal directions that would make Q vary as much as it does.
    spread = max((q / q.mean()).var(), EPSILON)  # a tiny Q would vanish if it were squared first
    directions = max(2 / degrees * ((degrees - 1) / spread - 1), 1)
    drawn = degrees * betainccinv(directions / 2, directions * (degrees - 1) / 2, tail)
    return _f_limit(directions, directions * degrees, tail) / float(drawn)


def _f_limit(numerator: float, denominator: float, tail: float) -> float:
    from scipy.special import betainccinv, betaincinv

    # Each side of the beta quantile is found by itself, as 1 minus the other could round to 0.
    above, below = betainccinv(numerator / 2, denominator / 2, tail), betaincinv(denominator / 2, numerator / 2, tail)
    return float(denominator * above / (numerator * below))


def _rounding_limit(model: Model) -> float:
    """The most Q that can come of rounding, or of directions too faint to count in the rank."""
    outside = np.maximum(1 - np.einsum("ij,ij->j", model.components, model.components), 0) + 4 * EPSILON
    faint = faintest_share(model.n_features) * model.spectrum.ratios[0] * model.n_features
    noise = (faint * model.deviations**2 + rounding_error(model.mean) ** 2) / model.scale**2
    margin = 2 + 20 / max(model.n_features - model.rank, 1)  # a sum over few directions strays further
    return max(margin * float(outside @ noise), 1e-300)  # never 0, since Q is divided by its limit
