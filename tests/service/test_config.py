"""Defaults that follow the container, and syncing that reaches the drive."""

import errno
import fcntl
import os
from unittest import mock

import pytest

from pca_service import machine, workers
from pca_service.config import Config
from pca_service.limits import Limits
from pca_service.registry.files import FileStore
from pca_service.registry.store import put

GIGABYTE = 1 << 30
CONTAINERS = {
    "version 2": ("0::/", {"memory.max": GIGABYTE, "cpu.max": "150000 100000"}),
    "version 2, limited by a parent": (
        "0::/pod/app",
        {"pod/memory.max": GIGABYTE, "pod/app/memory.max": "max", "pod/cpu.max": "200000 100000"},
    ),
    "version 1, whose own group is mounted as the top": (
        "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
        {"memory/memory.limit_in_bytes": GIGABYTE, "cpu/cpu.cfs_quota_us": 100_000, "cpu/cpu.cfs_period_us": 50_000},
    ),
}


def lay_out(root, groups, files):
    for path, content in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": v for n, v in files.items()}}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{content}\n")
    return root


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_containers_limits_are_found(tmp_path, container):
    root = lay_out(tmp_path, *CONTAINERS[container])
    assert (machine.memory_bytes(root), machine.cores(root)) == (GIGABYTE, 2)


def test_without_limits_the_whole_machine_counts(tmp_path):
    files = {"cpu.max": "max 100000", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}
    unlimited = lay_out(tmp_path / "a", "1:cpu:/\n2:memory:/\n0::/", files | {"memory/memory.limit_in_bytes": 2**63})
    for root in (unlimited, tmp_path / "no cgroups"):
        assert machine.memory_bytes(root) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        assert machine.cores(root) == 64


def test_a_ram_disk_under_tmp_is_noticed(tmp_path):
    root = lay_out(tmp_path, "0::/", {})
    for mounts, is_in_memory in [("tmpfs /run/tmp tmpfs rw 0 0", False), ("tmpfs /tmp tmpfs rw 0 0", True)]:
        (root / "proc/self/mounts").write_text(mounts)
        assert machine.is_tmp_in_memory(root) == is_in_memory


def test_threads_follow_the_cores_unless_they_are_set(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 6)
    with mock.patch.dict(os.environ, {"POLARS_MAX_THREADS": "5"}, clear=True):
        workers.share_machine(2)
        assert (os.environ["OPENBLAS_NUM_THREADS"], os.environ["POLARS_MAX_THREADS"]) == ("3", "5")


def test_less_memory_lowers_the_limits_that_were_not_given(monkeypatch):
    assert Config(memory_mb=32768).limits == Limits()
    monkeypatch.setattr(machine, "memory_bytes", lambda: GIGABYTE)
    small = Config()
    assert 0 < 8 * max(small.max_cells, small.max_result_cells) < GIGABYTE / 8  # room for several copies
    for config in (small, Config(memory_mb=32768)):  # a wide model holds its rows' spread and its components
        assert config.cache_mb * 2**20 >= 16 * config.max_cells
    assert (small.max_heavy, small.max_body_mb) == (1, Limits().max_body_mb)
    assert small.max_sparse_features < Config(memory_mb=4096).max_sparse_features == 1 << 20
    assert small.max_eigen_size >= 1536  # the width of common embeddings
    assert Config(memory_mb=4096, workers=4).limits == small.limits
    monkeypatch.setenv("PCA_MAX_CELLS", "100000000")
    assert (Config().max_cells, Config(max_json_mb=256).max_json_mb) == (100_000_000, 256)


@pytest.mark.parametrize(("refusal", "plain_syncs"), [(None, 0), (OSError(errno.ENOTSUP, ""), 2)])
def test_macos_syncs_to_the_drive_where_the_drive_can(tmp_path, monkeypatch, refusal, plain_syncs):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    with mock.patch("fcntl.fcntl", side_effect=refusal) as full, mock.patch("os.fsync") as plain:
        put(FileStore(tmp_path), "x", b"content")
        assert ([call.args[1] for call in full.call_args_list], plain.call_count) == ([51, 51], plain_syncs)
        full.side_effect = OSError(errno.EIO, "the drive failed")
        with pytest.raises(OSError, match="failed"):
            put(FileStore(tmp_path), "x", b"content")
