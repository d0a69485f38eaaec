"""Rules for how many components to keep. Each is a function of the spectrum, in a file of its own."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import MappingProxyType

from pca_core.errors import InvalidOption, Truncated
from pca_core.rules.broken_stick import broken_stick
from pca_core.rules.cv import cv
from pca_core.rules.elbow import elbow
from pca_core.rules.gavish_donoho import gavish_donoho
from pca_core.rules.kaiser import kaiser
from pca_core.rules.mle import mle
from pca_core.rules.needs import NotApplicable
from pca_core.rules.parallel import parallel
from pca_core.rules.recommendation import Recommendation, recommend
from pca_core.spectrum import DEFAULT_VARIANCE, Spectrum, check_variance

__all__ = ["METHODS", "NotApplicable", "Recommendation", "choose_k", "quick_answers", "recommend"]

_RULES: Mapping[str, Callable[[Spectrum], int]] = MappingProxyType(
    {
        "elbow": elbow,
        "kaiser": kaiser,
        "broken_stick": broken_stick,
        "gavish_donoho": gavish_donoho,
        "mle": mle,
        "parallel": parallel,
        "cv": cv,
    }
)
_NEED_EVERY_EIGENVALUE = ("elbow", "mle", "parallel")
METHODS: tuple[str, ...] = ("variance", *_RULES)
_QUICK_METHODS = tuple(method for method in METHODS if method != "parallel")


def choose_k(spectrum: Spectrum, method: str = "variance", variance: float = DEFAULT_VARIANCE) -> int:
    """The number of components that `method` keeps, which on pure noise may be 0."""
    if method not in METHODS:
        raise InvalidOption(f"method is one of {', '.join(METHODS)}, not {method!r}.")
    check_variance(variance)
    if method == "variance":
        return spectrum.k_for(variance)
    if method in _NEED_EVERY_EIGENVALUE and spectrum.residual:
        raise Truncated(f"the method {method}, which needs every eigenvalue")
    k = _RULES[method](spectrum)
    if spectrum.residual and k == len(spectrum.eigenvalues):
        raise Truncated(f"the method {method}, which keeps at least its {k} components", Truncated.FIT_MORE)
    return k


def quick_answers(spectrum: Spectrum, variance: float = DEFAULT_VARIANCE) -> dict[str, int]:
    """The k of every quick method that applies."""
    answers = {}
    for method in _QUICK_METHODS:
        with suppress(NotApplicable, Truncated):
            answers[method] = choose_k(spectrum, method, variance)
    return answers
