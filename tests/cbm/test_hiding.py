"""A mix has a fifth of a photo at most, and a blur tells nothing to whoever lacks the photos."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbm.cbm.hiding import blur, measure_blur
from ccbm.cbm.share_changes import _split_pool
from ccbm.cbm.shares import update_memory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import unit_length

WIDTH = 300  # More than there are photos, so that a mix's weights can be solved for.


def draw(sizes, seed=0):
    """Classes that vary much more in some directions than in others, and have unusual photos."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    offsets = random.normal(size=(len(labels), WIDTH)) * np.arange(1, WIDTH + 1) ** -0.5
    offsets *= 0.12 * random.lognormal(0, 0.4, (len(labels), 1))
    centres = unit_length(random.normal(size=WIDTH)) + 0.4 * unit_length(random.normal(size=(len(sizes), WIDTH)))
    return EmbeddedImages(unit_length(centres[labels] + offsets), labels)


def largest_share(rows, images):
    """The most that one image makes up of any combination of `rows`."""
    weights = np.linalg.lstsq(images.features.T.astype(float), rows[rows.any(axis=1)].T, rcond=None)[0]
    return np.square(np.linalg.qr(weights)[0]).sum(axis=1).max()


@given(st.lists(st.integers(5, 30), min_size=1, max_size=7), st.integers(0, 99))
def test_no_photo_is_over_a_fifth_of_its_class_or_of_the_pool(sizes, seed):
    images = draw(sizes, seed)
    memory = update_memory(None, images, len(sizes))
    for mean, directions in zip(memory.means, memory.directions, strict=True):
        assert largest_share(np.vstack([mean, directions]), images) < 0.201
    assert largest_share(_split_pool(memory.residual)[0], images) < 0.205


def test_nor_of_both_together_where_a_class_has_much_of_its_task():
    images = draw([250])
    memory = update_memory(None, images, 1)
    pooled = _split_pool(memory.residual)[0]
    assert len(pooled)
    assert largest_share(np.vstack([memory.means, memory.directions[0], pooled]), images) < 0.205


def test_the_blur_of_a_close_guess_is_unrelated_and_that_of_a_rounded_photo_the_same():
    photos = draw([20]).features
    guesses = photos + 0.05 * unit_length(np.random.default_rng(0).normal(size=photos.shape))
    noise = unit_length(blur(photos))
    assert abs((noise * unit_length(blur(guesses))).sum(axis=1).mean()) < 0.1
    assert (noise * unit_length(blur(photos.astype(np.float16)))).sum(axis=1).min() > 0.99


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_mean_that_was_stored_with_its_blur_is_noticed_and_sharpened(count):
    exact = update_memory(None, draw([count, *[30] * 5]), 6)
    hidden = replace(exact, means=np.vstack([exact.blurred_means[:1], exact.means[1:]]))
    blurs = measure_blur(hidden.means, hidden.counts, np.trace(hidden.within()))
    assert (exact.sharp_means is exact.means, np.flatnonzero(blurs).tolist()) == (True, [0])
    sharp, stored = (np.linalg.norm(means[0] - exact.means[0]) for means in (hidden.sharp_means, hidden.means))
    assert sharp < stored


def test_a_separate_backbone_s_cross_scatter_has_the_same_mixes():
    images = draw([20] * 6)
    memory = update_memory(None, replace(images, embeddings=images.features), 6)
    even_rest = memory.scatter - memory.cross_scatter
    assert 0 < even_rest[0, 0] < np.trace(memory.scatter) / WIDTH
    np.testing.assert_allclose(even_rest, even_rest[0, 0] * np.eye(WIDTH), atol=1e-5)
