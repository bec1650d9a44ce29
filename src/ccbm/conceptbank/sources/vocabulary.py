"""The built-in vocabulary, for when there is neither a language model nor a file."""

from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.matching import limit_per_noun, rank_phrases, standardise, visibility_scores
from ccbm.core.arrays import unit_length
from ccbm.core.names import plain_name

_REFERENCE_STEP = 32
_NAME_WEIGHT = 0.5  # Against 1 for the images.
_SUBJECT_NAME_WEIGHT = 0.2  # Lower, as a name can mislead: strawberry yoghurt is no fruit.
_SUBJECT_MARGIN = 0.25  # In standard deviations over the subjects' examples.
_SUBJECT_DISCOUNT = 0.7
_MAX_PER_NOUN = 3


@dataclass(frozen=True)
class Vocabulary:
    """The built-in phrases, and the kinds of thing that they describe.

    `subjects` gives each kind of thing's examples; `phrases` the subjects that each phrase fits.
    """

    subjects: dict[str, list[str]]
    phrases: dict[str, frozenset[str]]


@cache
def vocabulary() -> Vocabulary:
    import yaml

    content = yaml.safe_load(resources.files(__package__).joinpath("vocabulary.yaml").read_bytes())
    phrases = {phrase: frozenset(group["subjects"]) for group in content["groups"] for phrase in group["phrases"]}
    return Vocabulary(content["subjects"], phrases)


def reference_phrases() -> list[str]:
    """An even sample of the vocabulary. It shows what an encoder gives for unrelated phrases."""
    return list(vocabulary().phrases)[::_REFERENCE_STEP]


def infer_subjects(evidence: Evidence, label: int) -> set[str]:
    """Infer what kind of thing a class is. Without this step a carrot gets "orange wings"."""
    pairs = [(subject, example) for subject, examples in vocabulary().subjects.items() for example in examples]
    texts = evidence.embed_text([example for _, example in pairs])
    name = evidence.embed_text([plain_name(evidence.classes[label])])[0]
    scores = standardise(texts @ evidence.centroids[label])
    scores += _SUBJECT_NAME_WEIGHT * standardise(texts @ (name - texts.mean(axis=0)))
    return {pair[0] for pair, score in zip(pairs, scores, strict=True) if score >= scores.max() - _SUBJECT_MARGIN}


def suggest_phrases(evidence: Evidence, labels: list[int]) -> dict[str, list[str]]:
    """Rank, for each class, the phrases that its images show more than others' do and that suit its name."""
    subjects = {label: infer_subjects(evidence, label) for label in labels}
    pools = {
        label: [phrase for phrase, fits in vocabulary().phrases.items() if fits & {"any", *subjects[label]}]
        for label in labels
    }
    evidence.embed_text([phrase for pool in pools.values() for phrase in pool])  # One job, one progress bar.
    suggestions = {}
    for label, pool in pools.items():
        subject_examples = max((vocabulary().subjects[subject] for subject in sorted(subjects[label])), key=len)
        texts = evidence.embed_text(pool)
        centre = texts.mean(axis=0)
        name = plain_name(evidence.classes[label])
        name_direction, subject_direction = evidence.embed_text([name, subject_examples[0]]) - centre
        # Every phrase with "fruit" in it scores high on any fruit. What counts is the rest of it.
        subject_direction = unit_length(subject_direction)
        texts = texts - centre - _SUBJECT_DISCOUNT * np.outer((texts - centre) @ subject_direction, subject_direction)
        suits_name = standardise(texts @ name_direction)
        ranked = rank_phrases(
            evidence, label, pool, visibility_scores(evidence, label, texts) + _NAME_WEIGHT * suits_name
        )
        suggestions[evidence.classes[label]] = limit_per_noun(ranked, _MAX_PER_NOUN)
    return suggestions
