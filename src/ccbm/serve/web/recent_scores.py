"""The unnamed logits that went with the scores which `/predict` gave last, for clients that send back scores alone."""

from collections import deque

import numpy as np

from ccbm.core.arrays import Floats

MOST_IMAGES = 256


class RecentScores:
    """The concept scores and unnamed logits of the latest images, each with its model's hash."""

    def __init__(self) -> None:
        self._images: deque[tuple[str, Floats, Floats]] = deque(maxlen=MOST_IMAGES)

    def add(self, model_sha256: str, scores: Floats, unnamed: Floats) -> None:
        # Copies, since a row would keep its whole batch in memory.
        self._images.append((model_sha256, scores.copy(), unnamed.copy()))

    def find_unnamed(self, model_sha256: str, scores: Floats) -> Floats | None:
        """Return the unnamed logits of the image that has more than half of these scores, bit for bit, if any has.

        A client may have changed the others.
        """
        asked = scores.astype(np.float32)
        found, most_equal = None, len(scores) // 2
        for sha256, given, unnamed in self._images:
            equal = int((given == asked).sum()) if sha256 == model_sha256 else 0
            if equal > most_equal:
                found, most_equal = unnamed, equal
        return found
