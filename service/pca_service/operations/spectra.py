"""How the variance is spread, and how many components to keep: of a model, of bare eigenvalues or of a table."""

from pca_core import InvalidOption, Spectrum, rules
from pca_core.spectrum import DEFAULT_VARIANCE
from pca_service.limits import Limits
from pca_service.operations.fitting.fit import analyse
from pca_service.operations.fitting.source import TableSource
from pca_service.operations.recall import choose_by_recall
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import AnalysisOptions, ChoiceOptions, SpectrumSource
from pca_service.schemas.replies import Choice, ExplainedVariance, Recommended
from pca_service.tables.table import Table


def explained_variance(
    stored: StoredModel | None, table: Table | None, options: SpectrumSource, limits: Limits
) -> ExplainedVariance:
    spectrum = _spectrum(stored, table, options, limits, validate=False)
    return ExplainedVariance(
        model_id=stored.id if stored else None,
        eigenvalues=spectrum.eigenvalues,
        explained_variance_ratio=spectrum.ratios,
        cumulative_variance_ratio=spectrum.cumulative,
        total_variance=spectrum.total,
    )


def choose_k(stored: StoredModel | None, table: Table | None, options: ChoiceOptions, limits: Limits) -> Choice:
    if options.method == "recall" or options.recall is not None:
        return _by_recall(stored, table, options, limits)
    spectrum = _spectrum(stored, table, options, limits, validate=True)
    variance = options.variance or DEFAULT_VARIANCE
    by_method = rules.quick_answers(spectrum, variance)
    method = options.method or "variance"
    # With a target, or in a truncated model that falls short of it, the default share of the variance says little.
    if not (options.method or options.variance) and ("cv" in by_method or "variance" not in by_method):
        recommended = rules.recommend(spectrum)
        by_method.setdefault(method := recommended.method, recommended.n_components)
    if method not in by_method:
        by_method[method] = rules.choose_k(spectrum, method, variance)
    return _choice(stored, spectrum, method, by_method)


def _by_recall(stored: StoredModel | None, table: Table | None, options: ChoiceOptions, limits: Limits) -> Choice:
    if options.method not in (None, "recall"):
        raise InvalidOption(f"recall has no effect with method={options.method}. Give method=recall.")
    if stored is None or table is None or options.eigenvalues:
        raise InvalidOption(
            "method=recall takes a model_id and, with POST, a table of rows to search. Give just those."
        )
    k, recall = choose_by_recall(stored, table, options, limits)
    spectrum = stored.model.spectrum
    by_method = rules.quick_answers(spectrum, options.variance or DEFAULT_VARIANCE) | {"recall": k}
    choice = _choice(stored, spectrum, "recall", by_method)
    choice.recall = recall
    return choice


def _choice(stored: StoredModel | None, spectrum: Spectrum, method: str, by_method: dict[str, int]) -> Choice:
    return Choice(
        model_id=stored.id if stored else None,
        n_components=by_method[method],
        method=method,
        retained_variance=spectrum.retained(by_method[method]),
        by_method=by_method,
        recommended=Recommended(**vars(rules.recommend(spectrum))),
    )


def _spectrum(
    stored: StoredModel | None, table: Table | None, options: SpectrumSource, limits: Limits, *, validate: bool
) -> Spectrum:
    sources = {"model_id": stored, "eigenvalues": options.eigenvalues, "a table": table}
    given = [name for name, value in sources.items() if value is not None]
    if len(given) != 1:
        raise InvalidOption(
            f"Give one of model_id, eigenvalues or (with POST) a table; got {' and '.join(given) or 'none'}."
        )
    if table and isinstance(options, AnalysisOptions):
        return analyse(TableSource(table, limits), options, limits, validate=validate).spectrum
    if unused := sorted(options.model_fields_set.intersection(AnalysisOptions.model_fields)):
        raise InvalidOption(f"{unused[0]} applies to a table, and has no effect with {given[0]}.")
    return stored.model.spectrum if stored else Spectrum.of(options.eigenvalues or [])
