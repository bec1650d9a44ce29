"""What each setting of `unknown` would mark and catch."""

from dataclasses import dataclass

from ccbm.cbm.novelty import Novelty
from ccbm.cbm.training_task import EmbeddedImages

_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class UnknownSetting:
    """At this `share`, so many percent of known images are `marked`, and would be `caught` if their class were new."""

    share: float
    marked: float
    caught: float | None
    in_use: bool


def try_shares(novelty: Novelty, images: EmbeddedImages, share_in_use: float) -> list[UnknownSetting]:
    """Try the usual shares on held-out images. Each image's own class in turn stands in for one never learned."""
    known, unlearned = novelty.familiarity(images.features), novelty.familiarity(images.features, images.labels)
    return [
        UnknownSetting(
            share,
            100 * float((known < threshold).mean()),
            100 * float((unlearned < threshold).mean()) if len(novelty.prototypes) > 1 else None,
            share == share_in_use,
        )
        for share in sorted({*_SHARES, share_in_use})
        for threshold in [novelty.marking(share).threshold]
    ]
