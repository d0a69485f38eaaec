"""Time faiss on a .npy file. It works in float32, and samples the rows past 1,000 for each feature."""

import json
import sys
import timeit

import faiss
import numpy as np

path, k, repeats = sys.argv[1:]
rows = np.load(path)


def fit() -> np.ndarray:
    scaled = rows.astype(np.float32)
    scaled /= scaled.std(axis=0)
    pca = faiss.PCAMatrix(rows.shape[1], int(k))
    pca.train(scaled)
    return faiss.vector_to_array(pca.eigenvalues)[: int(k)]


eigenvalues = fit().tolist()
print(json.dumps({"seconds": timeit.repeat(fit, number=1, repeat=int(repeats)), "eigenvalues": eigenvalues}))
