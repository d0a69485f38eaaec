"""Time a loop that reads Parquet files with PyArrow, scores them with scikit-learn, and writes Parquet files."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.decomposition import PCA

source, destination, k, way = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
paths = sorted(source.glob("*.parquet"))
pca = PCA(k).fit(pq.read_table(paths[0]).to_pandas().to_numpy())
schema = pa.schema({f"PC{number + 1}": pa.float64() for number in range(k)})
destination.mkdir()

start = time.perf_counter()
for path in paths:
    with pq.ParquetWriter(destination / path.name, schema, compression="none", use_dictionary=False) as writer:
        for batch in pq.ParquetFile(path).iter_batches(125_000):  # the fastest, of 8,000 to a whole file
            rows = np.asarray(batch.to_tensor(row_major=False)) if way == "to_tensor" else batch.to_pandas().to_numpy()
            scores = pca.transform(rows)
            writer.write_table(pa.table(list(np.ascontiguousarray(scores.T)), schema=schema))
print(json.dumps({"seconds": time.perf_counter() - start}))
