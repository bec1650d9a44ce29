"""Both papers' measure of whether a score follows its concept, and LF-CBM's fit of rows to it."""

from collections.abc import Callable

import torch

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, unit_length

_RATE = 0.001
_BATCH = 1024
_CHECK_EVERY = 50
_FEWEST_TO_VALIDATE = 10


def cubed_cosine(scores: torch.Tensor, activations: torch.Tensor) -> torch.Tensor:
    """Return, for each of K concepts, the cosine over N images between the cubes of two N x K arrays."""
    first, second = scores**3, activations**3
    lengths = (first.square().sum(dim=0) * second.square().sum(dim=0)).clamp(min=1e-30).sqrt()
    return (first * second).sum(dim=0) / lengths


def random_rows(count: int, width: int, generator: torch.Generator) -> torch.Tensor:
    """Draw rows as `nn.Linear` draws its first weights."""
    rows: torch.Tensor = (2 * torch.rand(count, width, generator=generator) - 1) / width**0.5
    return rows


def fit_projection(
    fitting: EmbeddedImages,
    validation: EmbeddedImages,
    texts: Floats,
    inherited: Floats,
    steps: int,
    seed: int,
    on_step: Callable[[], None],
) -> tuple[Floats, Floats]:
    """Fit K x D rows whose centred scores follow the activations of K `texts`. Also return how well each does.

    The first rows start from `inherited`. Adam stops once the mean fit on `validation` falls; too few
    validation images would say nothing, and `fitting` stands in for them.
    """
    generator = torch.Generator().manual_seed(seed)
    features, activations = _centre(fitting, texts)
    held_out = _centre(validation, texts) if len(validation) >= _FEWEST_TO_VALIDATE else (features, activations)
    fresh = random_rows(len(texts) - len(inherited), features.shape[1], generator)
    rows = torch.cat([torch.tensor(unit_length(inherited)), fresh]).requires_grad_()
    optimiser = torch.optim.Adam([rows], lr=_RATE, fused=True)
    best, best_fits = rows.detach().clone(), cubed_cosine(held_out[0] @ rows.detach().T, held_out[1])
    for step in range(1, steps + 1):
        batch = torch.randperm(len(features), generator=generator)[:_BATCH]
        optimiser.zero_grad()
        torch.autograd.backward(-cubed_cosine(features[batch] @ rows.T, activations[batch]).mean())
        optimiser.step()
        on_step()
        if step % _CHECK_EVERY == 0 or step == steps:
            fits = cubed_cosine(held_out[0] @ rows.detach().T, held_out[1])
            if fits.mean() <= best_fits.mean():
                break
            best, best_fits = rows.detach().clone(), fits
    return best.numpy(), best_fits.numpy()


def _centre(images: EmbeddedImages, texts: Floats) -> tuple[torch.Tensor, torch.Tensor]:
    """Centre features and activations, which centres the scores, and scale them to keep sixth powers in range."""
    features, activations = (
        torch.tensor(part - part.mean(axis=0))
        for part in (unit_length(images.features), unit_length(images.encoded) @ texts.T)
    )
    return features / features.square().mean().sqrt().clamp(min=1e-9), activations / activations.std().clamp(min=1e-9)
