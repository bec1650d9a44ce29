"""The papers' fits by Adam: LF-CBM's rows, CC-CBM's dense head, and LG-CBM's rows and head together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import cross_entropy, normalize

from ccbm.cbm.papers.base import Layers
from ccbm.cbm.papers.elastic_net import L1_SHARE
from ccbm.cbm.papers.prototypes import TrainingData
from ccbm.cbm.training_task import EmbeddedImages, concatenate_images
from ccbm.core.arrays import Floats, unit_length
from ccbm.core.batches import Batches
from ccbm.core.progress import OnProgress, track_progress
from ccbm.replay.exemplars import Exemplars
from ccbm.replay.methods import StepOptions, make_backward
from ccbm.settings import LgCbmSettings, Settings

_RATE = 0.001

_PROJECTION_BATCH = 1024
_CHECK_EVERY = 50
_FEWEST_TO_VALIDATE = 10

_HEAD_BATCH = 128
_FEWEST_HEAD_STEPS = 500

_JOINT_BATCH = 64
_LONG_EPOCHS = 61
_RATE_CUTS = (30, 40, 50)  # The epochs of the long schedule at which the rate falls to a tenth.


def cubed_cosine(scores: torch.Tensor, activations: torch.Tensor) -> torch.Tensor:
    """Return, for each of K concepts, the cosine over N images between the cubes of two N x K arrays."""
    first = scores**3
    second = activations**3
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
    best = rows.detach().clone()
    best_fits = cubed_cosine(held_out[0] @ rows.detach().T, held_out[1])
    for step in range(1, steps + 1):
        batch = torch.randperm(len(features), generator=generator)[:_PROJECTION_BATCH]
        optimiser.zero_grad()
        torch.autograd.backward(-cubed_cosine(features[batch] @ rows.T, activations[batch]).mean())
        optimiser.step()
        on_step()
        if step % _CHECK_EVERY == 0 or step == steps:
            fits = cubed_cosine(held_out[0] @ rows.detach().T, held_out[1])
            if fits.mean() <= best_fits.mean():
                break
            best = rows.detach().clone()
            best_fits = fits
    return best.numpy(), best_fits.numpy()


def _centre(images: EmbeddedImages, texts: Floats) -> tuple[torch.Tensor, torch.Tensor]:
    """Centre features and activations, which centres the scores, and scale them to keep sixth powers in range."""
    inputs = unit_length(images.features)
    cosines = unit_length(images.encoded) @ texts.T
    features = torch.tensor(inputs - inputs.mean(axis=0))
    activations = torch.tensor(cosines - cosines.mean(axis=0))
    return features / features.square().mean().sqrt().clamp(min=1e-9), activations / activations.std().clamp(min=1e-9)


@dataclass(frozen=True)
class DenseHeadOptions:
    """What holds a dense head to the earlier tasks: equation 4's `pull`, and a `replay` method with its examples."""

    pull: float
    replay: str | None
    exemplars: Exemplars | None
    seed: int


def fit_dense_head(
    layers: Layers, images: EmbeddedImages, options: DenseHeadOptions, settings: Settings, on_progress: OnProgress
) -> Layers:
    """Fit CC-CBM's dense head, by equation 4 without the elastic net: cross-entropy + pull * |head - its start|^2.

    `images` are labelled among all classes.
    """
    exemplars = options.exemplars
    generator = torch.Generator().manual_seed(options.seed)
    scores = torch.tensor(layers.scores(images.features))
    labels = torch.tensor(images.labels)
    start = {"weight": torch.tensor(layers.weights), "bias": torch.tensor(layers.biases)}
    head = torch.nn.Linear(len(layers.concepts), len(layers.biases))
    head.load_state_dict(start)
    optimiser = torch.optim.Adam(head.parameters(), lr=_RATE, fused=True)
    scored = replace(exemplars, inputs=layers.scores(exemplars.inputs)) if exemplars else None
    backward = make_backward(
        options.replay, scored, head, len(layers.biases), settings.replay, StepOptions(_HEAD_BATCH, _RATE, generator)
    )
    batches = Batches(len(labels), _HEAD_BATCH, settings.cc_cbm.epochs, _FEWEST_HEAD_STEPS)
    with track_progress(on_progress, "Learning the head", len(batches), "steps") as on_step:
        for batch in batches.shuffle(generator):
            moved = sum((value - start[name]).square().sum() for name, value in head.named_parameters())
            loss = cross_entropy(head(scores[batch]), labels[batch]) + options.pull * moved
            optimiser.zero_grad()
            backward(loss)
            optimiser.step()
            on_step()
    return replace(layers, weights=head.weight.detach().numpy(), biases=head.bias.detach().numpy())


def fit_jointly(
    before: Layers,
    layers: Layers,
    texts: Floats,
    data: TrainingData,
    settings: LgCbmSettings,
    seed: int,
    on_progress: OnProgress,
) -> Layers:
    """Fit LG-CBM's rows and head, without biases, to cross-entropy - alignment * mean cubed cosine + the elastic net.

    `layers` are those from `before`, grown; their new entries start at random. `texts` (K x E) embed their concepts.
    """
    generator = torch.Generator().manual_seed(seed)
    classes, concepts = layers.weights.shape
    old_classes, old_concepts = before.weights.shape
    rows = random_rows(concepts, layers.rows.shape[1], generator)
    weights = random_rows(classes, concepts, generator)
    rows[:old_concepts] = torch.tensor(before.rows)
    weights[:old_classes, :old_concepts] = torch.tensor(before.weights)
    rows.requires_grad_()
    weights.requires_grad_()
    optimiser = torch.optim.Adam([rows, weights], lr=_RATE, fused=True)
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
    return Batches(count, _JOINT_BATCH, _LONG_EPOCHS if settings.schedule == "long" else short, fewest_steps)
