"""The loss on samples from the remembered classes, under a head and new rows that change from step to step."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.core.arrays import Floats, unit_length

_NOISE_POOL = 4096
_NOISE_BATCH = 256
_FEWEST_SAMPLES, _MOST_SAMPLES = 1024, 4096  # In one step, of all classes together.


def choose_sampler(
    space: WhitenedClasses, frozen: Floats, ids: Tensor, samples_per_class: int, generator: torch.Generator
) -> "Sampler":
    """Return the sampler that is cheaper for so many classes. Both draw the same samples."""
    classes, directions, _ = space.memory.directions.shape
    samples = max(min(samples_per_class, _MOST_SAMPLES // classes), _FEWEST_SAMPLES // classes, 1)
    return (ProjectingSampler if samples >= directions else DirectSampler)(space, frozen, ids, samples, generator)


class _WeightedSums:
    """For each class, the sum of the rows `ids[c]` by its weights. A negative id is no row."""

    def __init__(self, ids: Tensor) -> None:
        counts = (ids >= 0).sum(dim=1)
        self._slots, self._ids = (ids >= 0).flatten().nonzero()[:, 0], ids[ids >= 0]
        self._starts = counts.cumsum(0) - counts

    def __call__(self, weights: Tensor, rows: Tensor) -> Tensor:
        if not len(self._ids):
            return torch.zeros(len(weights), rows.shape[1])
        used = weights.take(self._slots)
        return functional.embedding_bag(self._ids, rows, self._starts, per_sample_weights=used, mode="sum")


class Sampler(ABC):
    """Draws `samples` samples of every class in each step.

    Class c weighs the rows `ids[c]`, which count through `frozen` and on through the new rows. -1 is no row.
    `frozen` rows are as the model has them, and count as if scaled to unit variance. New rows are whitened.
    """

    def __init__(
        self, space: WhitenedClasses, frozen: Floats, ids: Tensor, samples: int, generator: torch.Generator
    ) -> None:
        self._shape = (len(space.means), samples, space.memory.directions.shape[1])
        self._noise = torch.randn(_NOISE_POOL, len(space.noise), generator=generator) @ torch.tensor(space.noise)
        self._labels = torch.arange(len(space.means)).repeat_interleave(samples)
        self._generator, self._ids, is_new = generator, ids, ids >= len(frozen)
        self._sum_frozen = _WeightedSums(ids.masked_fill(is_new, -1))
        self._growing = is_new.any(dim=1).nonzero()[:, 0]
        self._sum_new = _WeightedSums((ids - len(frozen))[self._growing])
        self._prepare(space, frozen)

    @abstractmethod
    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        """Work out what is the same in every step."""

    def extend(self, rows: Tensor) -> Tensor:
        """Append to whitened rows what holds for as long as they do. The other methods take `new_rows` in this form."""
        return rows

    @abstractmethod
    def even_biases(self, weights: Tensor, new_rows: Tensor) -> Tensor:
        """Return the biases that equal Gaussians would have, which leave little to learn."""

    @abstractmethod
    def loss(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> Tensor:
        """Return a value with the gradients of fresh samples' cross-entropy. The biases are even ones plus `shifts`."""

    def _draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Draw each sample's steps along its class's directions, a batch of noise, and each sample's pick of that."""
        steps = torch.randn(self._shape, generator=self._generator)
        noise = self._noise[torch.randint(_NOISE_POOL, (_NOISE_BATCH,), generator=self._generator)]
        return steps, noise, torch.randint(_NOISE_BATCH, (len(self._labels),), generator=self._generator)


class ProjectingSampler(Sampler):
    """For many samples a class. The model is linear, so a class's mean and directions are projected and then mixed.

    A row is extended by those projections, so they are made only when it moves.
    """

    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        self._means, directions, rows = (
            torch.tensor(array, dtype=torch.float32)
            for array in (space.means, space.directions(slice(None)), unit_length(frozen @ space.root))
        )
        self._parts = torch.cat([self._means[:, None], directions], dim=1).flatten(end_dim=1)
        self._frozen = self.extend(rows)

    def extend(self, rows: Tensor) -> Tensor:
        return torch.cat([rows, rows @ self._parts.T], dim=1)

    def _weigh(self, weights: Tensor, new_rows: Tensor) -> tuple[Tensor, ...]:
        """Return each class's classifier, and its projections."""
        from_new = self._sum_new(weights[self._growing], new_rows)
        sums = self._sum_frozen(weights, self._frozen).index_add_(0, self._growing, from_new)
        return sums.split_with_sizes([self._parts.shape[1], len(self._parts)], dim=1)

    def even_biases(self, weights: Tensor, new_rows: Tensor) -> Tensor:
        return _even_biases(self._means, self._weigh(weights, new_rows)[0])

    def loss(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> Tensor:
        (steps, noise, picks), classes = self._draw(), len(weights)
        classifier, projected = self._weigh(weights, new_rows)
        biases = _even_biases(self._means, classifier) + shifts
        mixes = functional.pad(steps, (1, 0), value=1)
        class_logits = (mixes @ projected.view(classes, classes, -1).permute(1, 2, 0)).view(-1, classes)
        logits = class_logits + functional.linear(noise, classifier, biases).index_select(0, picks)
        return functional.cross_entropy(logits, self._labels)


class DirectSampler(Sampler):
    """For many classes. It makes whole samples, a block at a time.

    Logits are the same in any coordinates. So it works in the features' own, and needs no whitened copy of the
    classes' directions or of the frozen rows.
    """

    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        memory, scales = space.memory, space.spread * space.scales
        self._means, self._directions, self._scales, self._frozen, self._inverse_root, root, deviations = (
            torch.as_tensor(array, dtype=torch.float32)
            for array in (
                *(space.means @ space.root, memory.directions, scales, frozen),
                *(space.inverse_root, space.root, space.deviations(frozen)),
            )
        )
        self._noise = self._noise @ root
        self._deviations = functional.pad(deviations, (0, 1), value=1)[self._ids.clamp(0, len(frozen))]

    def _classifier(self, weights: Tensor, new_rows: Tensor) -> Tensor:
        from_new = self._sum_new(weights[self._growing], new_rows) @ self._inverse_root
        return self._sum_frozen(weights / self._deviations, self._frozen).index_add_(0, self._growing, from_new)

    def even_biases(self, weights: Tensor, new_rows: Tensor) -> Tensor:
        return _even_biases(self._means, self._classifier(weights, new_rows))

    def loss(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> Tensor:
        steps, noise, picks = self._draw()
        classifier, (classes, samples, _) = self._classifier(weights, new_rows), self._shape
        picks, labels = picks.view(classes, samples), self._labels.view(classes, samples)
        with torch.no_grad():
            biases = _even_biases(self._means, classifier) + shifts
            to_classifier, to_biases = torch.zeros_like(classifier), torch.zeros_like(biases)
            for block in row_blocks(classes, samples * classes):
                own = (self._scales[block] * steps[block]) @ self._directions[block]
                features = (self._means[block, None] + own + noise[picks[block]]).flatten(end_dim=1)
                errors = functional.linear(features, classifier, biases).softmax(dim=1)
                errors[torch.arange(len(errors)), labels[block].flatten()] -= 1
                to_classifier.addmm_(errors.T, features)
                to_biases += errors.sum(dim=0)
            to_classifier.addcmul_(to_biases[:, None], self._means, value=-0.5)  # By way of the even biases.
        return (classifier.flatten() @ to_classifier.flatten() + shifts @ to_biases) / labels.numel()


def _even_biases(means: Tensor, classifier: Tensor) -> Tensor:
    return -(means * classifier).sum(dim=1) / 2
