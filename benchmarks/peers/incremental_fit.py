"""Time scikit-learn's IncrementalPCA on a folder of Parquet files."""

import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from sklearn.decomposition import IncrementalPCA

folder, k = sys.argv[1:]
start = time.perf_counter()
pca = IncrementalPCA(int(k), copy=False)
for path in sorted(Path(folder).glob("*.parquet")):
    for batch in pq.ParquetFile(path).iter_batches(batch_size=20_000):  # the fastest, of 500 to 100,000
        pca.partial_fit(batch.to_pandas().to_numpy(copy=True))
print(json.dumps({"seconds": time.perf_counter() - start, "eigenvalues": pca.explained_variance_.tolist()}))
