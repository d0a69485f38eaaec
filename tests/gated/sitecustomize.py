"""With this folder on its PYTHONPATH, a server or a Dask worker stops at the gates that `job_client.gate` puts up."""

import contextlib
import functools
import os
import time

from pca_core.interruption import checkpoint
from pca_service.jobs import fitting, scoring


def gated(task):
    @functools.wraps(task)
    def run(self, part):
        result = task(self, part)
        if root := getattr(self.reader.root, "root", None):
            gate = root / f"{part.path}.gate"
            with contextlib.suppress(FileNotFoundError):
                (gate / str(os.getpid())).touch()
            while gate.exists():
                checkpoint()
                time.sleep(0.01)
        return result

    return run


fitting._Steps.scan = gated(fitting._Steps.scan)
scoring._Scorer.score = gated(scoring._Scorer.score)
