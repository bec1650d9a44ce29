"""The gradients of the loss on samples from the remembered classes, under a head and new rows that keep changing."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.strategies.anchored.weighted_sums import WeightedSums
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.core.arrays import Floats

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


class Sampler(ABC):
    """Draws `samples` samples of every class in each step, for the gradients of their cross-entropy.

    Class c weighs the rows `ids[c]`, which count through `frozen` and on through the new rows. -1 is no row.
    `frozen` rows are as the model has them, and count as if scaled to unit variance. New rows are whitened.
    Each kind of sampler keeps rows in a form of its own, which starts with the row in the coordinates of `_means`.
    """

    _means: Tensor

    def __init__(
        self, space: WhitenedClasses, frozen: Floats, ids: Tensor, samples: int, generator: torch.Generator
    ) -> None:
        self._shape = (len(space.means), samples, space.memory.directions.shape[1])
        self._steps = torch.randn(2 * len(space.means) * samples, self._shape[2], generator=generator)
        self._noise = torch.randn(_NOISE_POOL, len(space.noise), generator=generator) @ torch.tensor(space.noise)
        self._generator, self._ids, is_new = generator, ids, ids >= len(frozen)
        self._sum_frozen, self._deviations = WeightedSums(ids.masked_fill(is_new, -1)), torch.ones(())
        self._growing = is_new.any(dim=1).nonzero()[:, 0]
        self._sum_new = WeightedSums((ids - len(frozen))[self._growing])
        self._prepare(space, frozen)

    @abstractmethod
    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        """Work out what is the same in every step."""

    @abstractmethod
    def _convert(self, rows: Tensor) -> Tensor:
        """Bring whitened rows into the sampler's form. The map is linear."""

    @abstractmethod
    def _convert_gradient(self, gradient: Tensor) -> Tensor:
        """Apply the transpose of `_convert`."""

    @abstractmethod
    def _differentiate(self, sums: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of fresh samples' total cross-entropy, for the classes' sums of rows and biases."""

    def hold(self, new_rows: Tensor) -> None:
        """Use these rows until the next call."""
        converted = self._convert(new_rows)
        self._sum_new.hold(converted)
        self._to_growing = torch.zeros(len(self._growing), converted.shape[1])

    def even_biases(self, weights: Tensor) -> Tensor:
        """Return the biases that equal Gaussians would have, which leave little to learn."""
        return self._even_biases(self._weigh(weights))

    def head_gradients(self, weights: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of both on fresh samples. The biases are even ones plus `shifts`."""
        sums, count = self._weigh(weights), self._shape[0] * self._shape[1]
        to_sums, to_biases = self._differentiate(sums, self._even_biases(sums) + shifts)
        to_sums[:, : self._means.shape[1]].addcmul_(to_biases[:, None], self._means, value=-0.5)
        to_growing = to_sums[self._growing]
        self._to_growing.add_(to_growing, alpha=1 / count)
        to_weights = self._sum_frozen.weight_gradient(to_sums) / self._deviations
        to_weights.index_add_(0, self._growing, self._sum_new.weight_gradient(to_growing))
        return to_weights / count, to_biases / count

    def row_gradient(self, weights: Tensor) -> Tensor:
        """Return the held rows' gradient, summed over the head's steps as if each had had these weights."""
        to_sums = self._convert_gradient(self._to_growing)
        return self._sum_new.row_gradient(to_sums, weights[self._growing])

    def _weigh(self, weights: Tensor) -> Tensor:
        from_new = self._sum_new(weights[self._growing])
        return self._sum_frozen(weights / self._deviations).index_add_(0, self._growing, from_new)

    def _even_biases(self, sums: Tensor) -> Tensor:
        return -(self._means * sums[:, : self._means.shape[1]]).sum(dim=1) / 2

    def _draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Draw each sample's steps along its class's directions, a batch of noise, and each sample's pick of that."""
        steps = self._window(self._steps, self._shape[0] * self._shape[1]).view(self._shape)
        picks = torch.randint(_NOISE_BATCH, self._shape[:2], generator=self._generator)
        return steps, self._window(self._noise, _NOISE_BATCH), picks

    def _window(self, pool: Tensor, size: int) -> Tensor:
        """Return a run of the pool's rows from a random start, which is cheaper than new random numbers."""
        return pool.narrow(0, int(torch.randint(len(pool) - size + 1, (), generator=self._generator)), size)


class ProjectingSampler(Sampler):
    """For many samples a class. The model is linear, so a class's mean and directions are projected and then mixed.

    A row is extended by those projections, so they are made only when it moves.
    """

    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        self._means, directions, rows = (
            torch.tensor(array, dtype=torch.float32)
            for array in (space.means, space.directions(slice(None)), space.whiten_rows(frozen))
        )
        self._parts = torch.cat([self._means[:, None], directions], dim=1).flatten(end_dim=1)
        self._sum_frozen.hold(self._convert(rows))

    def _convert(self, rows: Tensor) -> Tensor:
        return torch.cat([rows, rows @ self._parts.T], dim=1)

    def _convert_gradient(self, gradient: Tensor) -> Tensor:
        own, projected = gradient.tensor_split([self._parts.shape[1]], dim=1)
        return own.addmm(projected, self._parts)

    def _differentiate(self, sums: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        (steps, noise, picks), classes = self._draw(), len(sums)
        classifier, projected = sums.tensor_split([self._parts.shape[1]], dim=1)
        mixes, shared = functional.pad(steps, (1, 0), value=1), functional.linear(noise, classifier, biases)
        logits = functional.embedding(picks, shared).baddbmm_(
            mixes, projected.view(classes, classes, -1).permute(1, 2, 0)
        )
        errors = logits.softmax(dim=2)
        errors.diagonal(dim1=0, dim2=2).sub_(1)
        to_shared = torch.zeros_like(shared).index_add_(0, picks.flatten(), errors.flatten(end_dim=1))
        to_projected = (errors.mT @ mixes).transpose(0, 1).flatten(start_dim=1)
        return torch.cat([to_shared.T @ noise, to_projected], dim=1), to_shared.sum(dim=0)


class DirectSampler(Sampler):
    """For many classes. It makes whole samples, a block at a time.

    Logits are the same in any coordinates. So it works in the features' own, and needs no whitened copy of the
    classes' directions or of the frozen rows.
    """

    def _prepare(self, space: WhitenedClasses, frozen: Floats) -> None:
        memory, scales = space.memory, space.spread * space.scales
        self._means, self._directions, self._scales, rows, self._inverse_root, root, deviations = (
            torch.as_tensor(array, dtype=torch.float32)
            for array in (
                *(space.means @ space.root, memory.directions, scales, frozen),
                *(space.inverse_root, space.root, space.deviations(frozen)),
            )
        )
        self._sum_frozen.hold(rows)
        self._noise = self._noise @ root
        self._deviations = functional.pad(deviations, (0, 1), value=1)[self._ids.clamp(0, len(frozen))]

    def _convert(self, rows: Tensor) -> Tensor:
        return rows @ self._inverse_root.T

    def _convert_gradient(self, gradient: Tensor) -> Tensor:
        return gradient @ self._inverse_root

    def _differentiate(self, sums: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        (steps, noise, picks), (classes, samples, _) = self._draw(), self._shape
        to_sums, to_biases = torch.zeros_like(sums), torch.zeros_like(biases)
        for block in row_blocks(classes, samples * classes):
            own = (self._scales[block] * steps[block]) @ self._directions[block]
            features = self._means[block, None] + own + noise[picks[block]]
            errors = functional.linear(features, sums, biases).softmax(dim=2)
            errors.diagonal(block.start, dim1=0, dim2=2).sub_(1)
            to_sums.addmm_(errors.flatten(end_dim=1).T, features.flatten(end_dim=1))
            to_biases += errors.sum(dim=(0, 1))
        return to_sums, to_biases
