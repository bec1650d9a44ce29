"""The picker, on a text model that is a bag of words, and photos that are the words of what they show."""

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.picker import pick_phrases
from tests.conceptbank.test_build import embed

COATS = ["a red coat", "a blue coat", "a green coat", "a black coat"]
THINGS = ["buttons", "fringes", "wheels", "antlers", "chimneys"]


def evidence_of(photos):
    labels = np.repeat(range(len(photos)), [len(own) for own in photos.values()])
    return Evidence(list(photos), labels, embed([photo for own in photos.values() for photo in own]), embed, embed)


def pick(photos, offers, most=6):
    return pick_phrases(evidence_of(photos), dict.fromkeys(photos, offers), most)


def test_a_class_takes_what_it_shows_and_may_take_nothing():
    photos = {"ann": ["red coat buttons"] * 4, "bob": ["blue coat"] * 4, "eve": ["teapot"] * 4}
    picks = pick(photos, COATS + THINGS)
    assert {name: set(phrases) for name, phrases in picks.items()} == {
        "ann": {"a red coat", "buttons"},
        "bob": {"a blue coat"},
        "eve": set(),
    }


def test_a_colour_that_only_some_photos_have_is_not_the_class_s():
    mixed = [f"{colour} coat wool hood belt sleeves" for colour in ("red", "red", "blue", "green", "black")]
    photos = {"mixed": mixed, "plain": mixed[:1] * 5, "other": ["teapot"] * 5}
    assert pick(photos, COATS) == {"mixed": [], "plain": ["a red coat"], "other": []}


def test_only_the_best_of_rivals_is_taken():
    photos = {"ann": ["long long short sleeves"] * 4, "bob": ["teapot"] * 4}
    assert pick(photos, ["short sleeves", "long sleeves", *THINGS])["ann"] == ["long sleeves"]


def test_the_best_come_first_and_no_more_than_asked_for():
    photos = {"ann": ["fringes fringes fringes buttons buttons"], "bob": ["teapot"]}
    assert pick(photos, THINGS)["ann"] == ["fringes", "buttons"]
    assert pick(photos, THINGS, most=1)["ann"] == ["fringes"]


def test_one_photo_of_one_class_and_one_offer_are_enough():
    assert pick({"ann": ["coat buttons"]}, ["buttons"]) == {"ann": ["buttons"]}
    assert pick({"ann": ["coat buttons"]}, ["wheels"]) == {"ann": []}
    assert pick({"ann": ["coat buttons"]}, []) == {"ann": []}
