"""Find each part among a class's patches by its name, and weigh what phrases claim of it there."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from math import isqrt

import numpy as np

from ccbm.conceptbank.claims import Claim
from ccbm.conceptbank.evidence import Embed
from ccbm.conceptbank.pixel_colours import colour_shares
from ccbm.conceptbank.qualifiers import BASIC_COLOURS, COLOUR_PHRASES
from ccbm.core.arrays import TINY, Floats
from ccbm.embedding.patches import Patches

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


class PartScores:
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

        colour_leads, rival_leads, shares, peaks, spreads = [], [], [], [], []
        for label in range(classes):
            embeddings, pixels = load_patches(label)
            weights = locate_parts(embeddings, part_texts)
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
        self._colour_odds = _COLOUR_WEIGHT * leads + _PIXEL_WEIGHT * np.log(
            (np.stack(shares) + _LEAST_SHARE) / _EVEN_SHARE
        )
        self._absent = (np.stack(peaks)[:, None] < _ABSENT_PEAK) & (leads < _CLEAR_LEAD)
        self._rival_odds = _RIVAL_WEIGHT * _centre(np.stack(rival_leads)) / spread - _EVEN_LEAD

    def finding(self, label: int, phrase: str) -> Finding:
        claim = self._claims[phrase]
        if claim.colour is None:
            odds = {rival: float(self._rival_odds[label, self._columns[rival]]) for rival in self._rivals[claim.part]}
            return Finding(odds[phrase], max(odds, key=odds.__getitem__))
        row, colour = self._parts[claim.part], BASIC_COLOURS.index(claim.colour)
        colour_odds, absent = self._colour_odds[label, row], bool(self._absent[label, row, colour])
        return Finding(float(colour_odds[colour]), BASIC_COLOURS[int(colour_odds.argmax())], absent)


def locate_parts(embeddings: Floats, part_texts: Floats) -> Floats:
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


def _centre(rows: Floats, share: float = 1) -> Floats:
    centred: Floats = rows - share * rows.mean(axis=0)
    return centred
