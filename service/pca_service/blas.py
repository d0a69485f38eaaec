"""BLAS threads, lent only while heavy work runs. On small products they cost more to wake than they save."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from threadpoolctl import OpenBLASController, ThreadpoolController

from pca_core.row_blocks import core_count  # which also loads the BLAS that is to be controlled


class BlasThreads:
    """Holds the whole process to one thread, except while heavy work borrows the rest, in equal shares."""

    def __init__(self) -> None:
        self._libraries = [(library, library.num_threads) for library in ThreadpoolController().lib_controllers]
        self._borrowers = self._pools = 0
        self._lock = threading.Lock()
        self._count()

    def lend(self) -> None:
        self._count(borrowers=1)

    def take_back(self) -> None:
        self._count(borrowers=-1)

    @contextlib.contextmanager
    def withheld(self) -> Iterator[None]:
        """For work that shares itself among the cores. Its threads would queue for BLAS's, so none is lent."""
        self._count(pools=1)
        try:
            yield
        finally:
            self._count(pools=-1)

    @contextlib.contextmanager
    def replaced_by_pool(self) -> Iterator[ThreadPoolExecutor]:
        with self.withheld(), ThreadPoolExecutor(core_count()) as pool:
            yield pool

    def _count(self, borrowers: int = 0, pools: int = 0) -> None:
        with self._lock:
            self._borrowers += borrowers
            self._pools += pools
            for library, threads in self._libraries:
                is_lent = self._borrowers and not self._pools
                library.set_num_threads(max(1, threads // self._borrowers) if is_lent else 1)
            OpenBLASController.clear_controlling_thread()  # or threadpoolctl would ignore every other thread


@cache
def blas_threads() -> BlasThreads:
    """The one for this process."""
    return BlasThreads()
