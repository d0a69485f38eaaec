"""Keeping components pointing the same way from one fit to the next."""

from dataclasses import replace

import numpy as np

from pca_core.arrays import Array
from pca_core.model import Model


def align(model: Model, reference: Array) -> tuple[Model, Array]:
    """Flip each component that points against the one in its place among (rank, p) `reference` components.

    Also returns the cosines between the pairs. Components without a counterpart keep their sign.
    """
    shared = min(model.rank, len(reference))
    cosines = np.einsum("ij,ij->i", model.components[:shared], reference[:shared])
    components = model.components.copy()
    components[:shared][cosines < 0] *= -1
    return replace(model, components=components), np.asarray(np.minimum(np.abs(cosines), 1), np.float64)
