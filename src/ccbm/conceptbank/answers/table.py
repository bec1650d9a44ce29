"""What answers say of every pair of a class and a phrase: which concepts a class should use, and what to ask next."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccbm.conceptbank.answers.beliefs import Beliefs, infer_beliefs
from ccbm.conceptbank.answers.records import Answer
from ccbm.core.arrays import Floats
from ccbm.core.names import phrase_key

# So many answers about a class's photos settle a concept for it. It is typical if this share of them say yes.
_SETTLING_PHOTOS, _TYPICAL_SHARE = 5, 2 / 3
_NOTABLE_SHIFT = 1.5  # In log odds. Answers elsewhere must move a pair so far before its class loses it.
# A class gains a phrase that it was not asked about only at these log odds, and once so many classes have confirmed it.
_GAIN_ODDS, _GAIN_CLASSES = 0.5, 3
# A class with this many answers, all of them yes, was described by a list. What that leaves out counts as a weak no.
_SHORTEST_LIST, _UNLISTED_WEIGHT = 3, 0.8
_PHOTO_WEIGHT, _MAX_PHOTOS_WEIGHT = 0.5, 10.0  # Against 1 for an answer about the class.
_RIVAL_WEIGHT = 0.75  # A concept that a class shares with its rival is still a true reason, so it keeps some worth.


class AnswerTable:
    """C classes by K phrases.

    `proposed` has each class's concepts by its bank, in the order of the C x E `centroids`. `phrases` take in those and
    the answers' concepts, each in one spelling. `answers` stand, and are about these classes.
    """

    def __init__(
        self,
        proposed: dict[str, list[str]],
        centroids: Floats,
        phrases: list[str],
        embed: Callable[[Sequence[str]], Floats],
        answers: list[Answer],
    ) -> None:
        self.classes, self.phrases, self._centroids, self._embed = list(proposed), phrases, centroids, embed
        self._rows = {name: row for row, name in enumerate(self.classes)}
        self._columns = {phrase_key(phrase): column for column, phrase in enumerate(phrases)}
        self._proposed = self.mark([(name, text) for name, texts in proposed.items() for text in texts])
        about_classes = [answer for answer in answers if answer.photo is None]
        self._confirmed = self.mark([(a.class_name, a.concept) for a in about_classes if a.yes])
        self._denied = self.mark([(a.class_name, a.concept) for a in about_classes if not a.yes])
        self._photos = self._count([(a.class_name, a.concept) for a in answers if a.photo])
        self._photos_with = self._count([(a.class_name, a.concept) for a in answers if a.photo and a.yes])
        self._taught = self._confirmed.any(axis=0) | self._photos_with.any(axis=0)

    def _count(self, pairs: Sequence[tuple[str, str]]) -> Floats:
        counts = np.zeros((len(self.classes), len(self.phrases)), np.float32)
        for name, text in pairs:
            counts[self._rows[name], self._columns[phrase_key(text)]] += 1
        return counts

    def mark(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.bool_]:
        """Mark pairs of a class and a phrase in a C x K array."""
        return self._count(pairs) > 0

    @cached_property
    def _texts(self) -> Floats:
        return self._embed(self.phrases)

    @cached_property
    def _beliefs(self) -> Beliefs:
        answered = self._confirmed | self._denied
        is_listed = (self._confirmed.sum(axis=1) >= _SHORTEST_LIST) & ~self._denied.any(axis=1)
        photos_weight = np.minimum(_PHOTO_WEIGHT * self._photos, _MAX_PHOTOS_WEIGHT)
        weights = np.where(answered, 1, np.where(self._photos, photos_weight, _UNLISTED_WEIGHT * is_listed[:, None]))
        yes = np.where(answered, self._confirmed, self._photos_with / np.maximum(self._photos, 1))
        proposed = self._proposed.astype(np.float32)
        return infer_beliefs(self._centroids, self.phrases, self._texts, proposed, yes, weights.astype(np.float32))

    def _chances(self) -> Floats:
        """Return each pair's answer as 1 or 0, or else its chance of a yes."""
        return np.where(self._confirmed | self._denied, self._confirmed, self._beliefs.probabilities)

    def targets(self) -> dict[str, Floats]:
        """Give every class's chance of each phrase that has a yes."""
        chances = self._chances()
        return {self.phrases[column]: chances[:, column] for column in np.flatnonzero(self._taught)}

    def covered(self) -> dict[str, set[str]]:
        """List, by class, the phrases that have an answer about it or about one of its photos."""
        answered = self._confirmed | self._denied | (self._photos > 0)
        rows = zip(self.classes, answered, strict=True)
        return {name: {self.phrases[column] for column in np.flatnonzero(row)} for name, row in rows}

    def choose_concepts(self, barred: NDArray[np.bool_]) -> dict[str, list[str]]:
        """Choose the concepts of each class that the answers bear on, likeliest first, and none that is `barred`.

        A class with confirmed concepts gets those alone. Any other keeps what the answers leave likely, if anything.
        """
        log_odds, shift = self._beliefs.posterior, self._beliefs.posterior - self._beliefs.prior
        settled = self._photos >= _SETTLING_PHOTOS
        confirmed = (self._confirmed | (settled & (self._photos_with >= _TYPICAL_SHARE * self._photos))) & ~self._denied
        lost = (log_odds < 0) & (shift < -_NOTABLE_SHIFT)
        gained = (log_odds > _GAIN_ODDS) & (confirmed.sum(axis=0) >= _GAIN_CLASSES) & self._shown_as_in(confirmed)
        likely = np.where(self._proposed, ~lost, gained) & ~settled & ~self._denied
        kept = np.where(confirmed.any(axis=1, keepdims=True), confirmed, likely) & ~barred
        is_touched = (self._confirmed | self._denied | (kept != self._proposed & ~barred)).any(axis=1)
        return {
            self.classes[row]: [self.phrases[k] for k in np.argsort(-log_odds[row], kind="stable") if kept[row, k]]
            for row in np.flatnonzero(is_touched).tolist()
        }

    def _shown_as_in(self, confirmed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark where a class's images show a phrase as much as those of some class that is known to have it.

        Without this, answers about shoes alone would give their laces to every cap.
        """
        activations = self._centroids @ self._texts.T
        shown: NDArray[np.bool_] = activations >= np.where(confirmed, activations, np.inf).min(axis=0)
        return shown

    def rank_questions(
        self, closed: NDArray[np.bool_], per_class: int, rivals: Mapping[str, str]
    ) -> list[tuple[str, str]]:
        """List for each class the phrases that it most likely has, of those that are not `closed`.

        A yes gives the class a true reason, and a no takes away one that it might have used. The classes in `rivals`
        come first, and are asked what they have and their rival lacks.
        """
        chances, questions = self._chances(), []
        for name in dict.fromkeys([*rivals, *self.classes]):
            row = self._rows[name]
            worth = chances[row] * (1 - _RIVAL_WEIGHT * chances[self._rows[rivals[name]]] if name in rivals else 1)
            ranked = np.argsort(-worth, kind="stable")
            questions += [(name, self.phrases[column]) for column in ranked[~closed[row, ranked]][:per_class]]
        return questions
