"""The ranking of reasons, on numbers that can be checked by eye."""

import numpy as np

from ccbm.serve.maps import Where
from ccbm.serve.reasoning import Reason, rank_reasons

CONCEPTS = ["unused", "round", "green", "striped", "yellow", "shiny", "NOT ripe"]
BASES = ["words", "classes", "photos", "words", "words", "words", "words"]
SCORES = np.array([9.0, 3.0, -2.0, 2.0, -1.0, 1.0, 2.0])
WEIGHTS = np.array([0.0, 1.0, -1.0, -1.0, 2.0, 1.0, 2.0])  # About a mean of 1: 0, 2, 3, -1, -4, 0 and 2.


def rank(top, locate=None):
    return rank_reasons(CONCEPTS, BASES, SCORES, np.ones(len(SCORES)), WEIGHTS, top, locate)


def test_the_largest_contributions_lead_and_the_rest_is_summed():
    ranked = rank(2)
    assert ranked.leading == [Reason("NOT green", -2, 3, "photos", absent=True), Reason("round", 3, 2, "classes")]
    assert [(reason.describe(), reason.contribution) for reason in ranked.against] == [
        ("too little of: yellow", -4),
        ("striped", -1),
    ]
    assert ranked.rest == -3


def test_a_concept_without_a_weight_is_no_reason_and_one_that_adds_nothing_is_no_support():
    ranked = rank(10)
    assert [reason.phrase for reason in ranked.leading] == ["green", "round", "NOT ripe", "shiny", "striped", "yellow"]
    assert ranked.supporting == ranked.leading[:3]
    assert ranked.rest == 0


def test_a_reason_has_its_place_or_the_cause_of_having_none():
    place = Where(0.5, 0.5, [[1.0]], [0, 0, 1, 1])
    ranked = rank(1, lambda concept_id: place if CONCEPTS[concept_id] == "green" else "It is everywhere.")
    reasons = [*ranked.leading, *ranked.against]
    assert [(reason.where, reason.no_map) for reason in reasons] == [(place, None), (None, "It is everywhere.")]
