"""Weigh what phrases claim of a thing's parts by its photos' patches, and doubt those that a source got wrong.

A whole image's embedding finds a colour and gives it to every part. Without patches, nothing here changes a list.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from math import isqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

from ccbm.conceptbank.evidence import Embed, Evidence
from ccbm.conceptbank.phrases import BASIC_COLOURS, COLOUR_PHRASES, Claim, read_claims
from ccbm.core.arrays import TINY, Floats, Pixels, sigmoid
from ccbm.embedding.patches import Patches

_MIN_RIVAL_COLOURS = 3  # A part with fewer is mostly a detail, such as a stalk, which the patches are too coarse for.
_PRIOR_CLAIMS = (30, 0.1)  # So many true and false claims are credited to a source beforehand.
_CARELESS = 0.8  # Only below this reliability does the weaker evidence on patterns and shapes count.
_MIN_TRUST = 0.5  # The probability of being true that a proposed phrase needs.

_COMMON_SHARE = 0.7  # How much of what all parts' names have in common is taken out of each.
_BLUR = 0.8  # In patches.
_TEMPERATURE = 0.5  # In standard deviations over a photo's patches.
_LEAST_SHARE = 0.03  # A part is found only roughly, so a colour without a pixel there is not ruled out.
_ABSENT_PEAK = 1 / 16  # A colour is absent if its best patch of a photo has less of it, on average.
_CLEAR_LEAD = 0.25  # From this lead on, the encoder sees a colour that the pixels may just name otherwise.

# The terms of the log-odds. The encoder's leads are in standard deviations over a class's patches.
_COLOUR_WEIGHT = 2.0
_PIXEL_WEIGHT = 1.7
_EVEN_SHARE = 0.18
_RIVAL_WEIGHT = 4.0
_EVEN_LEAD = 0.7


@dataclass(frozen=True)
class Finding:
    """The log-odds that a class's photos give a claim, and the rival colour or phrase that they favour most.

    `absent` marks a colour that the photos have nowhere, and that the encoder does not see on the part either.
    """

    log_odds: float
    rival: str
    absent: bool = False


class Doubt(NamedTuple):
    """A `phrase` that may well be false of its `owner`, with the `reason` to tell the user."""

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
    scores = PatchScores(claims, evidence.load_patches, len(evidence.classes), evidence.embed_text)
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


class PatchScores:
    """What the patches of C classes say about some claims.

    An encoder gives some words high scores everywhere, so its leads count only against the task's other classes.
    That hides a colour which most classes have, and the pixels' own colours make up for it.
    """

    def __init__(
        self, claims: dict[str, Claim], load_patches: Callable[[int], Patches], classes: int, embed_text: Embed
    ) -> None:
        self._claims = claims
        self._parts = {part: row for row, part in enumerate(dict.fromkeys(claim.part for claim in claims.values()))}
        self._rivals: dict[str, list[str]] = defaultdict(list)
        for phrase, claim in claims.items():
            if claim.colour is None:
                self._rivals[claim.part].append(phrase)
        self._columns = {phrase: column for column, phrase in enumerate(chain(*self._rivals.values()))}
        part_texts = _centre(embed_text(list(self._parts)), _COMMON_SHARE)
        colour_texts = _centre(embed_text(COLOUR_PHRASES))
        rival_texts = np.concatenate(
            [colour_texts[:0], *(_centre(embed_text(rivals)) for rivals in self._rivals.values())]
        )
        rival_parts = [self._parts[claims[phrase].part] for phrase in self._columns]

        colour_leads = []
        rival_leads = []
        shares = []
        peaks = []
        spreads = []
        for label in range(classes):
            embeddings, pixels = load_patches(label)
            weights = _locate_parts(embeddings, part_texts)
            patches = embeddings.reshape(-1, embeddings.shape[-1])
            looks = weights @ patches
            colour_leads.append(looks @ colour_texts.T)
            rival_leads.append((looks[rival_parts] * rival_texts).sum(axis=1))
            patch_colours = colour_shares(pixels)
            shares.append(weights @ patch_colours.reshape(len(patches), -1))
            peaks.append(patch_colours.max(axis=1).mean(axis=0))
            spreads.append((patches @ colour_texts.T).std(axis=0).mean())
        spread = max(float(np.mean(spreads)), TINY)
        leads = _centre(np.stack(colour_leads)) / spread
        pixel_odds = np.log((np.stack(shares) + _LEAST_SHARE) / _EVEN_SHARE)
        self._colour_odds = _COLOUR_WEIGHT * leads + _PIXEL_WEIGHT * pixel_odds
        self._absent = (np.stack(peaks)[:, None] < _ABSENT_PEAK) & (leads < _CLEAR_LEAD)
        self._rival_odds = _RIVAL_WEIGHT * _centre(np.stack(rival_leads)) / spread - _EVEN_LEAD

    def finding(self, label: int, phrase: str) -> Finding:
        """Return what the patches of one class say about a phrase's claim."""
        claim = self._claims[phrase]
        if claim.colour is None:
            odds = {rival: float(self._rival_odds[label, self._columns[rival]]) for rival in self._rivals[claim.part]}
            return Finding(odds[phrase], max(odds, key=odds.__getitem__))
        row = self._parts[claim.part]
        colour = BASIC_COLOURS.index(claim.colour)
        colour_odds = self._colour_odds[label, row]
        absent = bool(self._absent[label, row, colour])
        return Finding(float(colour_odds[colour]), BASIC_COLOURS[int(colour_odds.argmax())], absent)


def _locate_parts(embeddings: Floats, part_texts: Floats) -> Floats:
    """Weigh the N x P x E patches of N photos for each of K parts. Returns K x NP; each photo has 1/N of a row."""
    photos, count, width = embeddings.shape
    side = isqrt(count)
    maps = (part_texts @ embeddings.reshape(-1, width).T).reshape(-1, side, side)
    blur = np.exp(-0.5 * (np.subtract.outer(np.arange(side), np.arange(side)) / _BLUR) ** 2).astype(np.float32)
    blur /= blur.sum(axis=1, keepdims=True)
    maps = (blur @ maps @ blur.T).reshape(-1, photos, count)
    spreads = np.maximum(maps.std(axis=2, keepdims=True), TINY)
    weights = np.exp((maps - maps.max(axis=2, keepdims=True)) / (_TEMPERATURE * spreads))
    shares: Floats = weights / (photos * weights.sum(axis=2, keepdims=True))
    return shares.reshape(len(part_texts), -1)


def colour_shares(pixels: Pixels) -> Floats:
    """Return the share of each of `BASIC_COLOURS` in groups of M pixels: ... x M x 3 becomes ... x 13."""
    converted = np.asarray(Image.fromarray(pixels.reshape(1, -1, 3)).convert("HSV")).reshape(pixels.shape)
    hue, saturation, value = np.moveaxis(converted * np.array([360, 1, 1]) / 255, -1, 0)
    faint = saturation * value < 0.13
    rules = [  # The first that holds names the pixel.
        ("black", (value < 0.22) | (faint & (value < 0.33))),
        ("white", (saturation < 0.2) & (value > 0.68)),
        ("grey", (saturation < 0.2) | (faint & (hue > 60))),
        ("red", ((hue < 14) | (hue > 340)) & (saturation > 0.5)),
        ("pink", ((hue < 14) & (value > 0.6)) | (hue > 310)),
        ("orange", (hue < 40) & (saturation > 0.6) & (value > 0.65)),
        ("yellow", (hue >= 40) & (hue < 68) & (saturation > 0.45) & (value > 0.5)),
        ("beige", (hue < 55) & (value > 0.62)),
        ("brown", hue < 50),
        ("green", hue < 165),
        ("turquoise", hue < 190),
        ("blue", hue < 255),
    ]
    names = np.select(
        [holds for _, holds in rules], [BASIC_COLOURS.index(name) for name, _ in rules], BASIC_COLOURS.index("purple")
    )
    shares: Floats = np.eye(len(BASIC_COLOURS), dtype=np.float32)[names].mean(axis=-2)
    return shares


def _centre(rows: Floats, share: float = 1) -> Floats:
    centred: Floats = rows - share * rows.mean(axis=0)
    return centred
