"""Phrases that tell a class from its look-alike."""

import numpy as np

from ccbm.conceptbank.contrasts import find_contrasts
from ccbm.conceptbank.evidence import Evidence

AXES = dict(zip(["round", "red", "green", "square", "idle"], np.eye(16, dtype=np.float32), strict=False))


def embed(phrases):
    return np.stack([AXES[phrase] for phrase in phrases])


def evidence(photos):
    means = np.stack([embed(phrases).sum(axis=0) for phrases in (["round", "red"], ["round", "green"], ["square"])])
    labels = np.repeat(np.arange(3), photos)
    noise = np.random.default_rng(0).normal(0, 0.05, (len(labels), 16))
    return Evidence(["cherry", "pea", "box"], labels, (means[labels] + noise).astype("f"), embed, embed)


def test_only_confused_classes_are_asked_about_and_get_what_their_photos_show_more():
    owned, asked = {"cherry": ["round"], "pea": ["round"], "box": ["square"]}, []

    def suggest(look_alikes):
        asked.append(look_alikes)
        return {name: list(AXES) for name in look_alikes}

    assert find_contrasts(evidence(8), owned, suggest) == {"cherry": ["red"], "pea": ["green"]}
    assert find_contrasts(evidence(2), owned, suggest) == {}
    assert asked == [{"cherry": ["pea"], "pea": ["cherry"]}]
