"""BentoML at its fastest: async routes, no metrics, and a typed reply, twice as fast as a dict."""

import gc

import bentoml
import numpy as np

from benchmarks.peers.pipelines import fit_and_store, load

gc.freeze()  # or the collections that parsing sets off would also walk every imported object


class Scores(bentoml.IODescriptor):
    scores: np.ndarray


@bentoml.service(
    workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}}, traffic={"timeout": 300}
)
class Pca:
    @bentoml.api(route="/transform/json")
    async def transform(self, model_id: str, data: np.ndarray) -> Scores:
        return Scores.model_construct(scores=load(model_id).transform(data))

    @bentoml.api(route="/fit/json")
    async def fit(self, n_components: int, data: np.ndarray) -> dict:
        return fit_and_store(data, n_components)
