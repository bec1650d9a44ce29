"""LG-CBM's training: all rows and the head together, without biases."""

from dataclasses import replace

import torch
from torch.nn.functional import cross_entropy, normalize

from ccbm.cbm.papers.base import Layers
from ccbm.cbm.papers.cubed_cosine import cubed_cosine, random_rows
from ccbm.cbm.papers.elastic_net import L1_SHARE
from ccbm.cbm.papers.prototypes import TrainingData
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
    layers: Layers,
    texts: Floats,
    data: TrainingData,
    settings: LgCbmSettings,
    seed: int,
    on_progress: OnProgress,
) -> Layers:
    """Minimise cross-entropy - alignment * mean cubed cosine + the elastic net.

    `layers` are those from `before`, grown; their new entries start at random. `texts` (K x E) embed their concepts.
    """
    generator = torch.Generator().manual_seed(seed)
    (classes, concepts), (old_classes, old_concepts) = layers.weights.shape, before.weights.shape
    rows, weights = random_rows(concepts, layers.rows.shape[1], generator), random_rows(classes, concepts, generator)
    rows[:old_concepts], weights[:old_classes, :old_concepts] = torch.tensor(before.rows), torch.tensor(before.weights)
    optimiser = torch.optim.Adam([rows.requires_grad_(), weights.requires_grad_()], lr=_RATE, fused=True)
    words = torch.tensor(texts)
    batches = _batches(len(data.images), settings, is_first=not old_classes)
    cuts = [len(batches) * epoch // _LONG_EPOCHS for epoch in _RATE_CUTS] if settings.schedule == "long" else []
    rates = torch.optim.lr_scheduler.MultiStepLR(optimiser, cuts, gamma=0.1)
    with track_progress(on_progress, "Learning", len(batches), "steps") as on_step:
        for positions in batches.shuffle(generator):
            batch = data.images.take(positions.numpy())
            batch = concatenate_images([batch, next(data.draws)]) if data.draws else batch
            scores = normalize(torch.from_numpy(batch.features)) @ rows.T
            elastic_net = L1_SHARE * weights.abs().sum() + (1 - L1_SHARE) / 2 * weights.square().sum()
            loss = cross_entropy(scores @ weights.T, torch.from_numpy(batch.labels)) + settings.sparsity * elastic_net
            if settings.alignment:
                activations = torch.from_numpy(batch.encoded) @ words.T
                loss = loss - settings.alignment * cubed_cosine(scores, activations).mean()
            if data.prototypes is not None:
                logits = normalize(torch.from_numpy(data.prototypes)) @ rows.T @ weights.T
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
