"""Logits of samples from the remembered classes, under a head and new rows that change from step to step."""

import torch
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses

_NOISE_POOL = 4096
_NOISE_BATCH = 256
_FEWEST_SAMPLES, _MOST_SAMPLES = 1024, 4096  # In one step, of all classes together.


class Sampler:
    """Draws samples of every class, and gives their logits.

    Class c weighs the rows `ids[c]`, which count through `frozen` and on through the new rows. -1 is no row.
    `labels` are the samples' classes, the same in every step.
    """

    def __init__(
        self, space: WhitenedClasses, frozen: Tensor, ids: Tensor, samples: int, generator: torch.Generator
    ) -> None:
        self._means, self._directions = (torch.tensor(a, dtype=torch.float32) for a in (space.means, space.directions))
        classes, count, width = self._directions.shape
        self._noise = torch.randn(_NOISE_POOL, width, generator=generator) @ torch.tensor(space.noise)
        self._samples = max(min(samples, _MOST_SAMPLES // classes), _FEWEST_SAMPLES // classes, 1)
        self.labels = torch.arange(classes).repeat_interleave(self._samples)
        self._generator, self._frozen = generator, frozen
        self._is_new = ids >= len(frozen)
        is_old = (ids >= 0) & ~self._is_new
        self._old_slots, self._old_ids = is_old.flatten().nonzero()[:, 0], ids[is_old]
        self._old_starts = is_old.sum(dim=1).cumsum(0) - is_old.sum(dim=1)
        self._growing = self._is_new.any(dim=1).nonzero()[:, 0]
        self._new_ids = (ids - len(frozen)).clamp(min=0)[self._growing]
        # The model is linear. So with many samples a class, its mean and directions are projected and then mixed,
        # and for frozen rows that projection is made only once.
        self._parts = torch.cat([self._means[:, None], self._directions], dim=1).view(-1, width)
        self._projected = frozen @ self._parts.T if self._samples >= count else None

    def _mix_rows(self, weights: Tensor, of_frozen: Tensor, of_growing: Tensor) -> Tensor:
        """Sum the frozen rows' values by each class's weights, and add what new rows give the classes that have any."""
        if len(self._old_ids):
            old_weights = weights.take(self._old_slots)
            total = functional.embedding_bag(
                self._old_ids, of_frozen, self._old_starts, per_sample_weights=old_weights, mode="sum"
            )
        else:
            total = torch.zeros(len(weights), of_frozen.shape[1])
        return total.index_add_(0, self._growing, of_growing)

    def _mix_new_rows(self, weights: Tensor, new_rows: Tensor) -> Tensor:
        new_weights = (weights * self._is_new)[self._growing]
        return torch.zeros(len(new_weights), len(new_rows)).scatter_add(1, self._new_ids, new_weights) @ new_rows

    def even_biases(self, classifier: Tensor) -> Tensor:
        """Return the biases that equal Gaussians would have, which leave little to learn."""
        return -(self._means * classifier).sum(dim=1) / 2

    def logits(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> Tensor:
        """Return the logits of fresh samples, with `even_biases` plus `shifts` as the biases."""
        classes, count, width = self._directions.shape
        steps = torch.randn(classes, self._samples, count, generator=self._generator)
        noise = self._noise[torch.randint(_NOISE_POOL, (_NOISE_BATCH,), generator=self._generator)]
        picks = torch.randint(_NOISE_BATCH, (len(self.labels),), generator=self._generator)
        mixes = functional.pad(steps, (1, 0), value=1)
        from_new = self._mix_new_rows(weights, new_rows)
        classifier = self._mix_rows(weights, self._frozen, from_new)
        biases = self.even_biases(classifier) + shifts
        if self._projected is None:
            samples = (mixes @ self._parts.view(classes, -1, width)).view(-1, width) + noise[picks]
            return functional.linear(samples, classifier, biases)
        projected = self._mix_rows(weights, self._projected, (self._parts @ from_new.T).T)
        class_logits = (mixes @ projected.view(classes, classes, -1).permute(1, 2, 0)).view(-1, classes)
        return class_logits + functional.linear(noise, classifier, biases).index_select(0, picks)
