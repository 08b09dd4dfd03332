import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from metaderm.store.cache import cache_path, cache_root, cache_usage, clear_cache
from metaderm.store.files import atomic, write_text
from metaderm.store.hashes import file_hash
from metaderm.store.rows import cached_rows


def squares(folder, numbers, computed, stop_at=None):
    def compute(missing):
        for position in missing:
            if numbers[position] == stop_at:
                raise KeyboardInterrupt
            computed.append(numbers[position])
            yield np.array([position]), np.array([[numbers[position] ** 2]])

    return cached_rows(folder, [str(number) for number in numbers], compute)[:][:, 0].tolist()


def test_each_row_is_computed_once(tmp_path):
    computed = []
    assert squares(tmp_path, [3, 10, 3], computed) == [9, 100, 9]
    assert squares(tmp_path, [100, 3, 1], computed) == [10000, 9, 1]
    assert computed == [3, 10, 100, 1]


def test_stopped_work_is_kept(tmp_path):
    computed = []
    with pytest.raises(KeyboardInterrupt):
        squares(tmp_path, [1, 2, 3], computed, stop_at=3)
    assert squares(tmp_path, [1, 2, 3], computed) == [1, 4, 9]
    assert computed == [1, 2, 3]


@pytest.mark.parametrize("pattern", ["*.npy", "*.keys"])
@pytest.mark.parametrize("kept", [0, 20, -4])
def test_a_truncated_shard_is_rebuilt(tmp_path, pattern, kept):
    squares(tmp_path, [1, 2], [])
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:kept])
    assert squares(tmp_path, [1, 2], []) == [1, 4]


@contextmanager
def limited(name, most):
    resource = pytest.importorskip("resource")
    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def test_more_shards_than_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr("metaderm.store.rows.SHARD_BYTES", 0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    with limited("RLIMIT_NOFILE", 256):
        assert squares(tmp_path, list(range(300)), []) == [number**2 for number in range(300)]
    assert len(list(tmp_path.glob("*.npy"))) == 300


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_shard_that_does_not_fit_is_named_with_the_cause(tmp_path, size):
    with pytest.raises(OSError, match=r"File too large: .*\.npy"), limited("RLIMIT_FSIZE", 500):
        cached_rows(tmp_path, ["a"], lambda missing: [(missing, np.zeros((1, size), np.uint8))])


def test_rivals_do_not_build_a_row_twice(tmp_path):
    computed = []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: squares(tmp_path / "rows", list(range(300)), computed), range(4)))
    assert results == [[number**2 for number in range(300)]] * 4
    assert len(computed) == 300


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(OSError, match="full"), atomic(tmp_path / "file") as partial:
        partial.write_text("new")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_replaced_file_gets_a_new_hash_even_with_its_old_size_and_time(tmp_path):
    file, other = tmp_path / "a", tmp_path / "b"
    file.write_text("one")
    before, stat = file_hash(file), file.stat()
    other.write_text("two")
    os.utime(other, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    other.replace(file)
    assert file_hash(file) != before


def test_clearing_spares_what_is_not_ours():
    write_text(cache_path("pixels", "shard"), "1234")
    write_text(cache_root() / "thesis.tex", "mine")
    assert cache_usage()["pixels"] == 4
    clear_cache()
    assert [file.name for file in cache_root().iterdir()] == ["thesis.tex"]
