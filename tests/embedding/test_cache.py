import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbm import Project
from ccbm.core.files import digest
from ccbm.embedding import vector_cache
from ccbm.embedding.encoders import open_encoder
from ccbm.embedding.texts import TextEmbedder
from ccbm.embedding.vector_cache import VectorCache
from tests.support.commands import cc_process
from tests.support.photos import photo, write_photos

KEYS = [digest(index) for index in range(10)]
VECTORS = np.arange(30, dtype="f").reshape(10, 3)


def test_vectors_come_back_by_key_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_cache, "SHARD_ROWS", 4)
    VectorCache(tmp_path).add(KEYS[:9], VECTORS[:9])
    assert len(list(tmp_path.glob("*.keys.npy"))) == 3
    assert VectorCache(tmp_path).missing(KEYS) == {KEYS[9]}
    assert np.array_equal(VectorCache(tmp_path).get([KEYS[8], KEYS[0], KEYS[8]]), VECTORS[[8, 0, 8]])


def test_a_shard_cut_short_is_a_miss(tmp_path):
    VectorCache(tmp_path).add(KEYS, VECTORS)
    shard = min(tmp_path.glob("*.npy"), key=lambda path: len(path.name))
    shard.write_bytes(shard.read_bytes()[:-8])
    assert VectorCache(tmp_path).missing(KEYS) == set(KEYS)


SOME = st.lists(st.integers(0, 9), max_size=8)


@given(st.lists(st.tuples(st.sampled_from(["add", "add", "keep", "damage"]), SOME, st.integers(0, 999)), max_size=8))
def test_whatever_happens_a_key_gives_its_own_vector_or_none(tmp_path_factory, steps):
    folder, certain, possible = tmp_path_factory.mktemp("cache"), set(), set()
    for action, rows, place in steps:
        keys = [KEYS[row] for row in rows]
        if action == "add":
            VectorCache(folder).add(keys, VECTORS[rows])
            certain, possible = certain | set(keys), possible | set(keys)
        elif action == "keep":
            VectorCache(folder).remove(lambda stored, keys=keys: ~np.isin(stored, vector_cache.key_array(keys)))
            certain, possible = certain & set(keys), possible & set(keys)
        elif files := sorted(folder.iterdir()):
            data = bytearray(files[place % len(files)].read_bytes())
            data[place % len(data)] ^= 1
            files[place % len(files)].write_bytes(data)
            certain = set()
        there = sorted(set(KEYS) - VectorCache(folder).missing(KEYS))
        assert certain <= set(there) <= possible
        if there:
            assert np.array_equal(VectorCache(folder).get(there), VECTORS[[KEYS.index(key) for key in there]])


def test_damaged_shards_are_rebuilt_and_give_the_same_model(copy):
    before = copy._store.model(3).weights
    for path in (copy.path / "cache").rglob("*.npy"):
        data = path.read_bytes()
        path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    assert copy.build_cache().encoded == 54
    copy.train_task(3)
    assert copy._store.model(3).weights == before


def test_only_a_changed_phrase_is_encoded(models, tmp_path):
    first, second = (TextEmbedder(open_encoder(str(models.clip)), tmp_path) for _ in range(2))
    cold = first(["red skin", "long stem"])
    assert np.array_equal(second(["long stem", "red skin"]), cold[::-1])
    assert (first.encoded, second.encoded) == (2, 0)
    assert not np.allclose(second(["red skin", "long stems"])[1], cold[1])
    assert second.encoded == 1


def test_a_warm_build_encodes_nothing_and_loads_no_model(trained):
    trained.build_cache()
    summary, modules = cc_process("cache", "build", "--project", trained.path)
    assert (summary["encoded"], summary["phrases_encoded"], summary["cached"]) == (0, 0, 54)
    assert "torch" not in modules


def test_a_changed_image_misses_and_a_renamed_one_hits(project, tmp_path):
    photos = write_photos(tmp_path / "photos", ["sun", "fern"])
    project.add_task(photos)
    assert project.build_cache().encoded == 12
    photo("sun", "another").save(photos / "sun" / "0.png")
    assert project.build_cache().encoded == 1
    project.remove_task(1)
    (photos / "sun").rename(photos / "star")
    project.add_task(photos.rename(tmp_path / "moved"))
    assert project.build_cache().encoded == 0


def test_a_new_concept_encodes_no_image_and_gives_new_activations(project, tmp_path):
    project.add_task(write_photos(tmp_path / "photos", ["sun", "fern"]))
    project.build_concepts(concepts=["rays", "fronds"], exact=True)
    project.build_cache()
    (tmp_path / "new.txt").write_text("a novel phrase\nanother one\nyet more")
    shutil.rmtree(tmp_path / "photos")
    project.build_concepts(1, file=tmp_path / "new.txt", exact=True)
    summary = project.build_cache()
    assert (summary.encoded, summary.cached) == (0, 12)
    shapes = [np.load(path).shape for path in (project.path / "cache" / "activations").iterdir()]
    assert len(shapes) == 2
    assert (12, summary.concepts) in shapes


def test_an_interrupted_build_resumes(project, tmp_path):
    def interrupt(progress):
        if progress.done:
            done.append(progress.done)
            raise KeyboardInterrupt

    done = []
    project.add_task(write_photos(tmp_path / "photos", count=50))
    with pytest.raises(KeyboardInterrupt):
        Project(project.path, on_progress=interrupt).build_cache()
    summary = project.build_cache()
    assert (summary.cached, summary.encoded) == (done[0], 300 - done[0])


def test_bad_images_are_skipped_and_count_again_once_mended(project, tmp_path):
    photos = write_photos(tmp_path / "photos", ["sun", "fern"])
    (photos / "sun" / "0.png").write_bytes(b"")
    (photos / "sun" / "1.png").write_bytes((photos / "sun" / "1.png").read_bytes()[:200])
    project.add_task(photos)
    (photos / "sun" / "2.png").unlink()
    summary = project.build_cache()
    assert summary.images == 9
    assert [entry["error"].split(" (")[0] for entry in summary.skipped] == [
        "the file is empty",
        "damaged image",
        "the file is gone",
    ]
    write_photos(photos, ["sun"])
    summary = project.build_cache()
    assert (summary.encoded, summary.skipped) == (3, [])
