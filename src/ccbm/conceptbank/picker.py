"""Let a class's photos choose among phrases that nobody vouches for. A class may take none.

    merit = lead - 2 (share of the photos in which a rival scores higher) + check

The lead is how far the class's images show a phrase more than the other offers. The check is half the log-odds that
the patches give it. Where they cannot judge, it is a penalty for naming a colour that the class hardly has.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.patches import PatchScores
from ccbm.conceptbank.phrases import BASIC_COLOURS, COLOUR_PHRASES, Claim, colours, family, read_claims
from ccbm.conceptbank.sources.vocabulary import reference_phrases
from ccbm.core.arrays import TINY, Floats, Integers, standardise, unit_length

_LEAST_MERIT = 1.6
_RIVAL_WEIGHT = 2.0
_ODDS_WEIGHT = 0.5
_COLOUR_WEIGHT = 0.5
_PATTERN_TRUST = 0.5  # The patches judge a pattern or a shape less well than a colour.
# A thing's main colour spills onto all its parts, so only the few best log-odds count.
_MOST_CHECKED = 3
_ODDS_MARGIN = 2.5
# The patches find a red chimney on anything red. A part is absent if it lags this far behind another of its colour.
_PART_MARGIN = 2.0
_SHORTLIST = 50


def pick_phrases(evidence: Evidence, offers: Mapping[str, Sequence[str]], most: int) -> dict[str, list[str]]:
    """Return the `offers` that each class's photos bear out: at most `most`, best first, and no two of them rivals."""
    claims = read_claims(dict.fromkeys(chain.from_iterable(offers.values())))
    merits = _score_whole_images(evidence, offers, claims)
    odds = _score_patches(evidence, merits, claims)
    picks = {}
    for label, name in enumerate(evidence.classes):
        colour_gaps = _measure_colour_gaps(evidence, label)
        for phrase in merits[name]:
            if phrase in odds[name]:
                merits[name][phrase] += _ODDS_WEIGHT * odds[name][phrase]
            else:
                merits[name][phrase] -= _COLOUR_WEIGHT * max(map(colour_gaps.__getitem__, colours(phrase)), default=0)
        picks[name] = _accept(merits[name], odds[name], claims)[:most]
    return picks


def measure_leads(evidence: Evidence, label: int, texts: Floats, groups: Integers | None = None) -> Floats:
    """Measure how far a class's images show each of K phrases more than the others of its group, by default all.

    It is the mean of two leads, on the class's centroid and on that less the other classes'. Each is in standard
    deviations over the reference phrases, so a list that holds nothing true gives no phrase a large lead.
    """
    groups = np.zeros(len(texts), np.int64) if groups is None else groups
    reference = evidence.embed_text(reference_phrases())
    leads = []
    for direction in evidence.directions(label):
        scores = texts @ direction
        unrelated = reference @ direction
        # One unrelated phrase joins each group, so that a phrase alone in its group can lead too.
        means = (np.bincount(groups, scores) + unrelated.mean()) / (np.bincount(groups) + 1)
        leads.append((scores - means[groups]) / max(float(unrelated.std()), TINY))
    mean_leads: Floats = np.mean(leads, axis=0)
    return mean_leads


def _score_whole_images(
    evidence: Evidence, offers: Mapping[str, Sequence[str]], claims: dict[str, Claim]
) -> dict[str, dict[str, float]]:
    """Return each class's best offers, with their merits before the check."""
    phrases = list(dict.fromkeys(chain.from_iterable(offers.values())))
    rows = {phrase: row for row, phrase in enumerate(phrases)}
    texts = evidence.embed_text(phrases)
    reference = evidence.embed_text(reference_phrases())
    numbers: dict[Hashable, int] = {}
    contests = np.array([numbers.setdefault(_contest(phrase, claims), len(numbers)) for phrase in phrases])
    # An encoder scores colours on another level than other phrases, so each is compared with its own sort.
    sorts = np.array([int(_names_colour(phrase, claims)) for phrase in phrases])
    claimed = [claims[phrase].colour if phrase in claims else None for phrase in phrases]
    colour_ids = np.array([BASIC_COLOURS.index(colour) if colour else -1 for colour in claimed])
    merits: dict[str, dict[str, float]] = {name: {} for name in evidence.classes}
    for label, name in enumerate(evidence.classes):
        offered = [rows[phrase] for phrase in _without_shades(offers.get(name, []), claims)]
        if not offered:
            continue
        activations = texts[offered] @ unit_length(evidence.embeddings[evidence.labels == label]).T
        leads = measure_leads(evidence, label, texts[offered], sorts[offered])
        share_lost = (activations < _best_of_group(activations, contests[offered])).mean(axis=1)
        scores = leads - _RIVAL_WEIGHT * share_lost
        strengths = activations.mean(axis=1) / max(float((reference @ evidence.centroids[label]).std()), TINY)
        lags = _best_of_group(strengths, colour_ids[offered]) - strengths
        is_absent = (colour_ids[offered] >= 0) & (lags > _PART_MARGIN)
        best = [index for index in np.argsort(-scores, kind="stable") if not is_absent[index]][:_SHORTLIST]
        merits[name] = {phrases[offered[index]]: float(scores[index]) for index in best}
    return merits


def _best_of_group(values: Floats, groups: Integers) -> Floats:
    """Replace each of K rows by the highest values among the rows of its group."""
    numbers = np.unique(groups, return_inverse=True)[1]
    best = np.full_like(values, -np.inf)
    np.maximum.at(best, numbers, values)
    return best[numbers]


def _score_patches(
    evidence: Evidence, shortlists: dict[str, dict[str, float]], claims: dict[str, Claim]
) -> dict[str, dict[str, float]]:
    """Return the log-odds of each class's shortlisted phrases, as far as there are patches that can judge them."""
    parts = {claims[phrase].part for phrase in chain.from_iterable(shortlists.values()) if phrase in claims}
    if evidence.load_patches is None or not parts:
        return {name: {} for name in shortlists}
    checked = {phrase: claim for phrase, claim in claims.items() if claim.part in parts}
    scores = PatchScores(checked, evidence.load_patches, len(evidence.classes), evidence.embed_text)
    trust = {phrase: 1.0 if claim.colour else _PATTERN_TRUST for phrase, claim in checked.items()}
    return {
        name: {
            phrase: trust[phrase] * scores.finding(label, phrase).log_odds
            for phrase in shortlists[name]
            if phrase in checked
        }
        for label, name in enumerate(evidence.classes)
    }


def _measure_colour_gaps(evidence: Evidence, label: int) -> dict[str, float]:
    """Say how far each colour lies behind the class's main one, in standard deviations over the colours."""
    scores = standardise(measure_leads(evidence, label, evidence.embed_text(COLOUR_PHRASES)))
    return dict(zip(BASIC_COLOURS, (scores.max() - scores).tolist(), strict=True))


def _accept(merits: dict[str, float], odds: dict[str, float], claims: dict[str, Claim]) -> list[str]:
    """List the phrases that have enough merit, and more than their rivals. The best come first."""
    winners: dict[Hashable, str] = {}
    for phrase in sorted(merits, key=merits.__getitem__, reverse=True):
        if merits[phrase] > _LEAST_MERIT:
            winners.setdefault(_contest(phrase, claims), phrase)
    checked = sorted((phrase for phrase in winners.values() if phrase in odds), key=odds.__getitem__, reverse=True)
    likeliest = [phrase for phrase in checked[:_MOST_CHECKED] if odds[phrase] > odds[checked[0]] - _ODDS_MARGIN]
    return [phrase for phrase in winners.values() if phrase in likeliest or phrase not in odds]


def _contest(phrase: str, claims: dict[str, Claim]) -> Hashable:
    """Return what a phrase has in common with its rivals, of which only one can be true."""
    return claims[phrase].contest if phrase in claims else family(phrase)


def _names_colour(phrase: str, claims: dict[str, Claim]) -> bool:
    return bool(claims[phrase].colour if phrase in claims else colours(phrase))


def _without_shades(phrases: Sequence[str], claims: dict[str, Claim]) -> list[str]:
    """Leave out repeats, and "a crimson cap" beside "a red cap", which looks alike and claims less."""
    plain = {claims[phrase] for phrase in phrases if phrase in claims}
    shades = {phrase for phrase in phrases if phrase in claims and claims[phrase].shade}
    return [
        phrase
        for phrase in dict.fromkeys(phrases)
        if phrase not in shades or replace(claims[phrase], shade=False) not in plain
    ]
