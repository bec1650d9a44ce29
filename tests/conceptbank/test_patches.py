"""The patch check, on things with a cap and a coat, whose whole images do not say which colour lies where."""

import numpy as np
import pytest
from PIL import ImageColor

from ccbm.conceptbank.bank import Bank, Proposals, candidate_owners, concepts_by_class
from ccbm.conceptbank.build import build_concepts
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.patches import colour_shares, estimate_reliability
from ccbm.conceptbank.phrases import BASIC_COLOURS, Claim, read_claims
from ccbm.embedding.patches import Patches
from ccbm.settings import ConceptSettings
from tests.conceptbank.test_build import embed

OUTFITS = {"ann": ("red", "blue"), "bob": ("blue", "red"), "eve": ("green", "yellow"), "joe": ("yellow", "green")}
TRUE = {name: [f"a {cap} cap", f"a {coat} coat"] for name, (cap, coat) in OUTFITS.items()}
SWAPPED = {name: [f"a {coat} cap", f"a {cap} coat"] for name, (cap, coat) in OUTFITS.items()}


def load_patches(label):
    """Two photos of 6 x 6 patches, with the cap in the upper half."""
    cap, coat = list(OUTFITS.values())[label]
    embeddings = embed([f"{cap} cap", f"{coat} coat"]).repeat(18, axis=0)
    pixels = np.array([ImageColor.getrgb(cap), ImageColor.getrgb(coat)], np.uint8).repeat(18 * 16, axis=0)
    return Patches(np.stack([embeddings] * 2), np.stack([pixels.reshape(36, 16, 3)] * 2))


def build(proposals, patches=load_patches, **settings):
    labels = np.repeat(range(4), 8)
    looks = embed([f"{cap} {coat} cap coat stripes" for cap, coat in OUTFITS.values()])
    images = (looks[labels] + np.random.default_rng(0).normal(0, 0.01, (32, 512))).astype("f")
    evidence = Evidence(list(OUTFITS), labels, images, embed, embed, load_patches=patches)
    settings = ConceptSettings(**{"activation_quantile": 0, **settings})
    return Bank(source="file", origin="", concepts=build_concepts(proposals, "file", evidence, settings)[0])


def lists(bank):
    return {name: sorted(texts) for name, texts in concepts_by_class(bank.concepts, list(OUTFITS)).items()}


def in_order(phrases_by_class):
    return {name: sorted(phrases) for name, phrases in phrases_by_class.items()}


def test_a_phrase_is_read_as_a_claim_about_a_part():
    unreadable = ["stripes", "wine red", "red and white bands", "no red cap", "a lone hook"]
    assert read_claims(["An orange cap", "crimson wings", "a long tail", "a forked tail", *unreadable]) == {
        "An orange cap": Claim("a cap", "orange"),
        "crimson wings": Claim("wings", "red", shade=True),
        "a long tail": Claim("a tail", None),
        "a forked tail": Claim("a tail", None),
    }


@pytest.mark.parametrize("name", BASIC_COLOURS)
def test_pixels_get_the_name_that_the_web_gives_them(name):
    rgb = ImageColor.getrgb({"brown": "saddlebrown", "beige": "tan"}.get(name, name))
    shares = colour_shares(np.array([[rgb] * 3 + [(0, 0, 0)]], np.uint8))[0]
    assert shares[BASIC_COLOURS.index(name)] == (1 if name == "black" else 0.75)


def test_patches_give_each_colour_to_its_part_where_the_whole_image_cannot():
    phrases = [
        f"a {colour} {part}" for colour in ("crimson", "red", "blue", "green", "yellow") for part in ("cap", "coat")
    ]
    proposals = Proposals(offered={name: [*phrases, "a tall chimney", "a red chimney"] for name in OUTFITS})
    assert lists(build(proposals)) == in_order(TRUE)
    assert lists(build(proposals, patches=None)) != in_order(TRUE)


def test_an_owner_loses_a_phrase_with_a_reason_while_the_right_owner_keeps_it():
    proposals = Proposals({name: TRUE[name] + SWAPPED[name] for name in OUTFITS})
    bank = build(proposals)
    assert lists(bank) == in_order(TRUE)
    (dropped,) = [concept for concept in bank.dropped if concept.text == "a red cap"]
    assert (dropped.owners, dropped.reason) == (["bob"], "the patches that show 'a cap' look blue")
    assert candidate_owners(bank)["a red cap"] == ["ann", "bob"]
    assert lists(build(proposals, patches=None)) == in_order(proposals.own)


def test_a_class_loses_even_its_last_phrase_if_the_patches_speak_against_it():
    bank = build(Proposals(TRUE | {"ann": ["a green cap"]}))
    assert lists(bank) == in_order(TRUE | {"ann": []})


def test_a_detail_without_rivals_is_doubted_only_if_its_colour_is_nowhere():
    bank = build(Proposals(TRUE | {"ann": [*TRUE["ann"], "blue buttons", "green buttons"]}))
    assert [(concept.text, concept.reason) for concept in bank.dropped] == [
        ("green buttons", "no patch of the photos is green")
    ]


def test_a_source_is_trusted_until_many_of_its_claims_fail():
    assert estimate_reliability(np.array([])) > 0.99
    assert estimate_reliability(np.repeat([9.0, -9.0], [750, 250])) == pytest.approx(0.75, abs=0.01)
