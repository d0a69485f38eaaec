"""Who has BLAS's threads. The setting is the whole process's, so this takes a process of its own."""

import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from pca_service.blas import blas_threads

def show():
    print(threadpool_info()[0]["num_threads"])

def work():
    blas.lend()
    show()
    with blas.replaced_by_pool():
        with blas.replaced_by_pool():
            show()
        blas.take_back()
        blas.lend()
        show()
    show()
    blas.take_back()
    show()

with threadpool_limits(4):
    blas = blas_threads()
    ThreadPoolExecutor().submit(work).result()
"""


@pytest.mark.skipif(not threadpool_info(), reason="this BLAS cannot be controlled")
def test_any_thread_may_borrow_them_unless_a_pool_has_the_cores():
    shown = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert shown.split() == ["4", "1", "1", "4", "1"]
