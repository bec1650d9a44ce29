"""What the vocabulary proposes, for photos that are the words of what they show."""

import yaml

from ccbm.conceptbank.bank import concepts_by_class
from ccbm.conceptbank.build import build_concepts
from ccbm.conceptbank.sources import vocabulary
from ccbm.conceptbank.sources.vocabulary import general_phrases, known_kinds, recognise_kind, reference_phrases
from ccbm.core.files import digest
from ccbm.core.names import phrase_key
from ccbm.settings import ConceptSettings
from tests.conceptbank.test_picker import evidence_of


def kind_of(photo, name=None):
    return recognise_kind(evidence_of({name or photo: [photo]}), 0)


def test_a_class_gets_what_is_typical_of_its_kind_and_the_colour_that_it_has():
    evidence = evidence_of({"Alpha": ["sandals red"] * 3, "Beta": ["baseball cap blue"] * 3})
    concepts, _ = build_concepts(None, "vocabulary", evidence, ConceptSettings(activation_quantile=0))
    assert concepts_by_class(concepts, evidence.classes) == {
        "Alpha": ["an open toe", "straps across the foot", "red colour"],
        "Beta": ["a curved peak", "a rounded crown", "stitched panels", "blue colour"],
    }
    assert [list(c.verdicts) for c in concepts if c.text == "green colour"] == [["unassigned"]]


def test_a_class_between_two_kinds_gets_only_what_they_share():
    assert kind_of("sneakers loafers").typical == ("a closed toe",)


def test_the_photos_outweigh_a_misleading_name():
    assert kind_of("a juice carton", name="oranges") == known_kinds()["a juice carton"]


def test_an_unknown_thing_is_offered_nothing_but_colours():
    kind = kind_of("zorblax")
    assert kind.typical == ()
    assert {phrase.split()[1] for phrase in kind.varying} == {"colour"}


def test_the_phrases_pass_the_length_filter_and_each_name_has_one_kind():
    phrases = {phrase for kind in known_kinds().values() for phrase in (*kind.typical, *kind.varying)}
    assert max(map(len, phrases)) <= ConceptSettings().max_length
    assert "an orange carton" in phrases
    subjects = yaml.safe_load((vocabulary.resources.files(vocabulary.__package__) / "subjects.yaml").read_bytes())
    names = [name for subject in subjects.values() for names in subject["kinds"] for name in names.split(" | ")]
    assert names == list(known_kinds())


def test_the_reference_phrases_are_those_that_the_filters_and_maps_were_scaled_on():
    assert len({phrase_key(phrase) for phrase in general_phrases()}) >= 2000
    assert digest(reference_phrases()) == "53d8b9a26f5a6da31ed8be8a066e77b3"
