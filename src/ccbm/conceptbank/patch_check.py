"""Let a class's patches doubt the phrases that a source got wrong.

A whole image's embedding finds a colour and gives it to every part. Without patches, nothing here changes a list.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ccbm.conceptbank.claims import Claim, read_claims
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.parts import Finding, PartScores
from ccbm.core.arrays import Floats, sigmoid

_MIN_RIVAL_COLOURS = 3  # A part with fewer is mostly a detail, such as a stalk, which the patches are too coarse for.
_PRIOR_CLAIMS = (30, 0.1)  # So many true and false claims are credited to a source beforehand.
_CARELESS = 0.8  # Only below this reliability does the weaker evidence on patterns and shapes count.
_MIN_TRUST = 0.5  # The probability of being true that a proposed phrase needs.


class Doubt(NamedTuple):
    phrase: str
    owner: str
    reason: str


def find_doubts(evidence: Evidence, own: dict[str, list[str]]) -> list[Doubt]:
    """List the phrases that a source gave a class and that may well be false of it.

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
        for (phrase, name), finding in findings.items()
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
