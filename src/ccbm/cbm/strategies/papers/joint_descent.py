"""LG-CBM's training: all rows and the head together, without biases."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize

from ccbm.cbm.layers import Layers
from ccbm.cbm.strategies.papers.cubed_cosine import cubed_cosine, random_rows
from ccbm.cbm.strategies.papers.elastic_net import L1_SHARE
from ccbm.cbm.strategies.papers.prototypes import TrainingData
from ccbm.cbm.training_task import concatenate_images
from ccbm.core.arrays import Floats
from ccbm.core.batches import Batches
from ccbm.core.progress import OnProgress, track_progress
from ccbm.settings import LgCbmSettings

_RATE = 0.001
_BATCH = 64
_LONG_EPOCHS, _RATE_CUTS = 61, (30, 40, 50)


def fit_jointly(
    before: Layers,
    owned: dict[str, list[str]],
    texts: dict[str, Floats],
    material: TrainingData,
    settings: LgCbmSettings,
    seed: int,
    on_progress: OnProgress,
) -> Layers:
    """Grow the layers at random, and minimise cross-entropy - alignment * mean cubed cosine + the elastic net."""
    generator, layers = torch.Generator().manual_seed(seed), before.grown(owned)
    (classes, concepts), (old_classes, old) = layers.weights.shape, before.weights.shape
    rows, weights = random_rows(concepts, layers.rows.shape[1], generator), random_rows(classes, concepts, generator)
    rows[:old], weights[:old_classes, :old] = torch.tensor(before.rows), torch.tensor(before.weights)
    optimiser = torch.optim.Adam([rows.requires_grad_(), weights.requires_grad_()], lr=_RATE, fused=True)
    words = torch.tensor(np.stack([texts[text] for text in layers.concepts]))
    batches = _batches(len(material.images), settings, is_first=not old_classes)
    cuts = [len(batches) * epoch // _LONG_EPOCHS for epoch in _RATE_CUTS] if settings.schedule == "long" else []
    rates = torch.optim.lr_scheduler.MultiStepLR(optimiser, cuts, gamma=0.1)
    with track_progress(on_progress, "Learning", len(batches), "steps") as on_step:
        for positions in batches.shuffled(generator):
            batch = material.images.take(positions.numpy())
            batch = concatenate_images([batch, next(material.draws)], [0, 0]) if material.draws else batch
            scores = normalize(torch.from_numpy(batch.features)) @ rows.T
            net = L1_SHARE * weights.abs().sum() + (1 - L1_SHARE) / 2 * weights.square().sum()
            loss = cross_entropy(scores @ weights.T, torch.from_numpy(batch.labels)) + settings.sparsity * net
            if settings.alignment:
                activations = torch.from_numpy(batch.encoded) @ words.T
                loss = loss - settings.alignment * cubed_cosine(scores, activations).mean()
            if material.prototypes is not None:
                logits = normalize(torch.from_numpy(material.prototypes)) @ rows.T @ weights.T
                loss = loss + cross_entropy(logits, torch.arange(old_classes))
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            rates.step()
            on_step()
    return replace(layers, rows=rows.detach().numpy(), weights=weights.detach().numpy())


def _batches(count: int, settings: LgCbmSettings, is_first: bool) -> Batches:
    short = settings.first_epochs if is_first else settings.later_epochs
    fewest_steps = settings.fewest_first_steps if is_first else settings.fewest_later_steps
    return Batches(count, _BATCH, _LONG_EPOCHS if settings.schedule == "long" else short, fewest_steps)
