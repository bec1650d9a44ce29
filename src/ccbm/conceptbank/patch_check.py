"""Let a class's patches choose among rival phrases, and doubt those that a source got wrong.

A whole image's embedding finds a colour and gives it to every part. Without patches, nothing here changes a list.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ccbm.conceptbank.claims import Claim, read_claims
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.parts import Finding, PartScores
from ccbm.conceptbank.separation import Separation, total_covariance
from ccbm.core.arrays import Floats, sigmoid

_PART_DEPTH = 3  # Times `picks_per_class`. A part that the whole image ranks lower may not be there at all.
_MIN_OFFER_ODDS = -1.5
_SEPARATION_WEIGHT = 2.0  # The log-odds that one standard deviation of separation is worth.

_MIN_RIVAL_COLOURS = 3  # A part with fewer is mostly a detail, such as a stalk, which the patches are too coarse for.
_PRIOR_CLAIMS = (30, 0.1)  # So many true and false claims are credited to a source beforehand.
_CARELESS = 0.8  # Only below this reliability does the weaker evidence on patterns and shapes count.
_MIN_TRUST = 0.5  # The probability of being true that a proposed phrase needs.


class Doubt(NamedTuple):
    phrase: str
    owner: str
    reason: str


def choose_offers(
    evidence: Evidence, offers: dict[str, list[str]], ranked: dict[str, list[str]], picks_per_class: int
) -> dict[str, list[str]]:
    """Pick each class's phrases from its `offers`, of which the whole images have `ranked` those that they show.

    A pick that cannot be checked stays. The other places go to the best phrase of each part, as the patches see it.
    """
    picks = {name: phrases[:picks_per_class] for name, phrases in ranked.items()}
    if evidence.load_patches is None:
        return picks
    claims = read_claims(phrase for phrases in offers.values() for phrase in phrases)
    parts = {
        name: {claims[phrase].part for phrase in phrases[: _PART_DEPTH * picks_per_class] if phrase in claims}
        for name, phrases in ranked.items()
    }
    seen_parts = set().union(*parts.values())
    claims = {phrase: claim for phrase, claim in claims.items() if claim.part in seen_parts}
    if not claims:
        return picks
    scores = PartScores(claims, evidence.load_patches, len(evidence.classes), evidence.embed_text)
    covariance = total_covariance(evidence)
    centre = np.concatenate([*evidence.earlier_centroids, evidence.centroids]).mean(axis=0)
    for label, name in enumerate(evidence.classes):
        offered = [phrase for phrase in offers.get(name, []) if phrase in claims and claims[phrase].part in parts[name]]
        odds = {phrase: scores.finding(label, phrase).log_odds for phrase in _without_shades(offered, claims)}
        if odds := {phrase: value for phrase, value in odds.items() if value > _MIN_OFFER_ODDS}:
            separation = Separation(evidence.embed_text(list(odds)), evidence.centroids[label] - centre, covariance)
            unchecked = [phrase for phrase in picks[name] if phrase not in claims]
            picks[name] = unchecked + _pick_stepwise(odds, claims, separation, picks_per_class - len(unchecked))
    return picks


def _without_shades(phrases: list[str], claims: dict[str, Claim]) -> list[str]:
    """Leave out "a crimson cap" beside "a red cap". The patches cannot tell them apart, and the latter claims less."""
    plain = {claims[phrase] for phrase in phrases}
    return [
        phrase for phrase in phrases if not (claims[phrase].shade and replace(claims[phrase], shade=False) in plain)
    ]


def _pick_stepwise(odds: dict[str, float], claims: dict[str, Claim], separation: Separation, count: int) -> list[str]:
    """Pick up to `count` phrases, no two of them rivals, that are likely and that tell the class from the others.

    The likeliest alone would not do: every dark class would get the same six black parts.
    """
    phrases, merits = list(odds), np.array(list(odds.values()))
    picked: list[str] = []
    while len(picked) < count and np.isfinite(merits).any():
        best = int(np.argmax(merits + _SEPARATION_WEIGHT * separation.gains()))
        picked.append(phrases[best])
        separation.take(best)
        merits[[claims[phrase].contest == claims[phrases[best]].contest for phrase in phrases]] = -np.inf
    return picked


def find_doubts(evidence: Evidence, own: dict[str, list[str]]) -> list[Doubt]:
    """List the phrases that a source gave a class and that may well be false of it, the least likely first.

    A source whose colours are mostly right keeps the benefit of the doubt, and a careless one does not.
    """
    if evidence.load_patches is None:
        return []
    claims = read_claims(phrase for phrases in own.values() for phrase in phrases)
    if not claims:
        return []
    scores = PartScores(claims, evidence.load_patches, len(evidence.classes), evidence.embed_text)
    findings = {
        (phrase, name): scores.finding(label, phrase)
        for label, name in enumerate(evidence.classes)
        for phrase in own.get(name, [])
        if phrase in claims
    }
    colour_counts = Counter(
        part for part, colour in {(claim.part, claim.colour) for claim in claims.values()} if colour
    )
    contested = {
        phrase for phrase, claim in claims.items() if claim.colour and colour_counts[claim.part] >= _MIN_RIVAL_COLOURS
    }
    reliability = estimate_reliability(
        np.array([finding.log_odds for (phrase, _), finding in findings.items() if phrase in contested])
    )
    if reliability < _CARELESS:
        contested.update(phrase for phrase, claim in claims.items() if claim.colour is None)
    least_odds = _logit(_MIN_TRUST) - _logit(reliability)
    return [
        Doubt(phrase, name, _explain(phrase, claims[phrase], finding))
        for (phrase, name), finding in sorted(findings.items(), key=lambda item: item[1].log_odds)
        if finding.absent or (phrase in contested and finding.log_odds < least_odds)
    ]


def estimate_reliability(log_odds: Floats) -> float:
    """Estimate the share of a source's claims that are true, by expectation-maximisation over their log-odds."""
    true_before, false_before = _PRIOR_CLAIMS
    share = 0.5
    for _ in range(50):
        expected_true = float(sigmoid(log_odds + _logit(share)).sum())
        share = (expected_true + true_before) / (len(log_odds) + true_before + false_before)
    return share


def _logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


def _explain(phrase: str, claim: Claim, finding: Finding) -> str:
    if finding.absent:
        return f"no patch of the photos is {claim.colour}"
    if finding.rival == (claim.colour or phrase):
        return f"the patches that show {claim.part!r} support it too weakly"
    looks = finding.rival if claim.colour else f"more like {finding.rival!r}"
    return f"the patches that show {claim.part!r} look {looks}"
