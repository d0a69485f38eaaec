"""A model as replies describe it."""

from pca_core import Spectrum
from pca_service.registry.stored import StoredModel
from pca_service.web.encoding import json_reply
from pca_service.web.exchange import Reply
from pca_service.web.operation import Call


def variances(spectrum: Spectrum) -> dict[str, object]:
    return {
        "eigenvalues": spectrum.eigenvalues,
        "explained_variance_ratio": spectrum.ratios,
        "cumulative_variance_ratio": spectrum.cumulative,
    }


def summary(stored: StoredModel) -> dict[str, object]:
    model, columns, history = stored.model, stored.columns, stored.history
    return {
        "model_id": stored.id,
        "created_at": history.created_at,
        "n_samples": model.n_samples,
        "n_features": model.n_features,
        "rank": model.rank,
        "n_components": model.resolve_k(),
        "features": columns.features,
        "scaling": model.settings.scaling,
        "ddof": model.settings.ddof,
        "whiten": model.settings.whiten,
        "target": columns.target,
        "mean": model.mean,
        "scale": model.scale,
        **variances(model.spectrum),
        "ignored_columns": columns.ignored,
        "dropped_rows": history.dropped_rows,
        "parents": history.parents,
        "warnings": history.warnings,
        **({} if history.alignment is None else {"alignment": history.alignment}),
    }


def created(call: Call, stored: StoredModel, reply: Reply | None = None) -> Reply:
    """Storing comes last, so that a request that fails stores nothing."""
    reply = reply or json_reply(summary(stored))
    call.registry.add(stored)
    call.exchange.model_id = stored.id
    reply.headers["location"] = f"/models/{stored.id}"
    return reply
