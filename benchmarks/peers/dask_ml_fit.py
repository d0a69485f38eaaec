"""Time dask-ml's PCA on a folder of Parquet files, on a running cluster."""

import json
import sys
import time
from pathlib import Path

import dask.dataframe as dd
import pyarrow.parquet as pq
from dask_ml.decomposition import PCA
from distributed import Client

folder, k, solver, scheduler = sys.argv[1:]
with Client(scheduler):
    start = time.perf_counter()
    paths = sorted(map(str, Path(folder).glob("*.parquet")))
    lengths = [pq.read_metadata(path).num_rows for path in paths]  # spares Dask a pass to count them
    rows = dd.read_parquet(paths, split_row_groups=False).to_dask_array(lengths=lengths)
    pca = PCA(int(k), svd_solver=solver, random_state=0).fit(rows)
    seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "eigenvalues": pca.explained_variance_.tolist()}))
