"""Time one library's search for the leading components of a saved matrix: centred, and not scaled."""

import json
import sys
import time

import numpy as np
from scipy import sparse

library, path, k = sys.argv[1], sys.argv[2], int(sys.argv[3])
rows = sparse.load_npz(path) if path.endswith(".npz") else np.load(path)

if library == "scikit-learn":
    from sklearn.decomposition import PCA

    def fit(rows):
        return PCA(k, random_state=0).fit(rows).explained_variance_

elif library == "scanpy":
    import scanpy

    rows = rows.astype(np.float32)

    def fit(rows):
        return scanpy.pp.pca(rows, n_comps=k, return_info=True)[3]

elif library == "PROPACK":
    from scipy.sparse.linalg import LinearOperator, svds

    rows = rows.astype(np.float64, copy=False)  # it is the measure of the others' errors

    def fit(rows):
        mean = np.asarray(rows.mean(axis=0)).ravel()
        centred = LinearOperator(
            rows.shape, lambda v: rows @ v.ravel() - mean @ v.ravel(), lambda u: rows.T @ u.ravel() - mean * u.sum()
        )
        singular = svds(centred, k, solver="propack", rng=0, maxiter=30 * k, return_singular_vectors="vh")[1]
        return np.sort(singular)[::-1] ** 2 / (rows.shape[0] - 1)

else:
    import faiss

    rows = (rows.toarray() if sparse.issparse(rows) else rows).astype(np.float32)

    def fit(rows):
        pca = faiss.PCAMatrix(rows.shape[1], k)
        pca.max_points_per_d = len(rows)
        pca.train(rows)
        return faiss.vector_to_array(pca.eigenvalues)[:k] / (len(rows) - 1)


fit(rows[: 4 * k, : 4 * k].copy())  # whatever is compiled or imported on first use
start = time.perf_counter()
eigenvalues = fit(rows)
print(json.dumps({"seconds": time.perf_counter() - start, "eigenvalues": np.asarray(eigenvalues, float).tolist()}))
