import sys

import faiss
import numpy as np
import pytest

from ccbm.conceptbank import dedup
from ccbm.core.arrays import unit_length
from ccbm.core.gpus import GpuTrials
from tests.support.gpus import NO_KERNEL, ONE_CARD


def clustered(count, width, spread):
    random = np.random.default_rng(0)
    centres = random.normal(size=(count // 10, width))
    return unit_length(centres[random.integers(len(centres), size=count)] + random.normal(0, spread, (count, width)))


def as_dict(found):
    products = dict(zip(zip(found.queries.tolist(), found.rows.tolist(), strict=True), found.products, strict=True))
    assert len(products) == len(found.rows)
    return products


def true_pairs(queries, vectors, least):
    products = queries @ vectors.T
    return {(query, row): products[query, row] for query, row in np.argwhere(products > least).tolist()}


@pytest.mark.parametrize("way", ["cpu", "macos", "gpu", "full gpu"])
@pytest.mark.parametrize("size", [600, 20])
def test_every_way_finds_the_same_pairs(way, size, monkeypatch, caplog):
    def to_gpus(index, gpus):
        assert gpus == [0]
        if way == "full gpu":
            raise RuntimeError("out of memory")
        return index

    monkeypatch.setattr(dedup, "_PRODUCTS_AT_ONCE", 5000)
    monkeypatch.setattr(dedup.sys, "platform", "darwin" if way == "macos" else "linux")
    trials = GpuTrials("FAISS", ONE_CARD if "gpu" in way else None, lambda index: None)
    monkeypatch.setattr(dedup, "gpu_trials", lambda: trials)
    monkeypatch.setattr(faiss, "index_cpu_to_gpus_list", to_gpus)
    vectors = clustered(size, 4, 0.5)
    expected = true_pairs(vectors[10:], vectors, 0.5)
    counts = np.bincount([query for query, _ in expected])
    assert size == 20 or counts.min() < dedup.GPU_NEIGHBOURS < counts.max()
    assert as_dict(dedup.close_pairs(vectors, 0.5, 10)) == pytest.approx(expected, abs=1e-5)
    assert ("FAISS failed on Tesla V100 (out of memory)" in caplog.text) == (way == "full gpu")


@pytest.mark.parametrize(("spread", "least"), [(0.3, 0.85), (3.0, 0.55)])
def test_a_large_search_finds_nearly_all_pairs_and_no_false_one(spread, least, monkeypatch):
    """Also among vectors with hardly any clusters, where a fixed number of cells would miss many."""
    monkeypatch.setattr(dedup, "_EXACT_UP_TO", 0)
    monkeypatch.setattr(dedup, "gpu_trials", lambda: GpuTrials("FAISS", None, None))
    vectors = clustered(6000, 32, spread)
    found, expected = (
        as_dict(dedup.close_pairs(vectors, least, 1000)),
        true_pairs(vectors[1000:], vectors, least),
    )
    others = {(query, row) for query, row in expected if query + 1000 != row}
    assert len(others) > 5000
    assert len(others & found.keys()) >= 0.99 * len(others)
    assert min(vectors[1000 + query] @ vectors[row] for query, row in found) > least - 1e-5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a GPU build")
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ("def index_cpu_to_gpus_list(index, gpus): return index", None),
        ("def get_num_gpus(): return 0", "driver is too old"),
        (
            "def index_cpu_to_gpus_list(index, gpus):\n"
            f"    print('Faiss assertion failed; details: {NO_KERNEL}', file=sys.stderr, flush=True)\n"
            "    os.kill(os.getpid(), 9)",
            "does not support that card",
        ),
    ],
    ids=["sound", "old driver", "aborting"],
)
def test_a_gpu_build_is_tried_in_a_process_that_may_die(build, cause, tmp_path, monkeypatch, caplog):
    flat = "class IndexFlatIP:\n    def __init__(self, width): pass\n    def add(self, rows): self.rows = rows\n"
    search = "    def search(self, queries, count): return None, (-queries @ self.rows.T).argsort()[:, :count]\n"
    (tmp_path / "faiss.py").write_text(f"import os, sys\ndef get_num_gpus(): return 1\n{flat}{search}{build}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(dedup, "find_driver", lambda: ONE_CARD)
    assert (dedup.gpu_trials.__wrapped__().first_usable() is None) == bool(cause)
    assert cause in caplog.text if cause else not caplog.text
