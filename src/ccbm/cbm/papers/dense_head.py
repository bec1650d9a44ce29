"""CC-CBM's dense head: equation 4 without the elastic net, by Adam, with or without replay."""

from dataclasses import dataclass, replace

import torch
from torch.nn.functional import cross_entropy

from ccbm.cbm.papers.base import Layers
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.batches import Batches
from ccbm.core.progress import OnProgress, track_progress
from ccbm.replay.exemplars import Exemplars
from ccbm.replay.methods import StepOptions, make_backward
from ccbm.settings import Settings

_RATE = 0.001
_BATCH = 128
_FEWEST_STEPS = 500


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
    """Minimise cross-entropy + pull * |head - its start|^2. `images` are labelled among all classes."""
    exemplars, generator = options.exemplars, torch.Generator().manual_seed(options.seed)
    scores, labels = torch.tensor(layers.scores(images.features)), torch.tensor(images.labels)
    start = {"weight": torch.tensor(layers.weights), "bias": torch.tensor(layers.biases)}
    head = torch.nn.Linear(len(layers.concepts), len(layers.biases))
    head.load_state_dict(start)
    optimiser = torch.optim.Adam(head.parameters(), lr=_RATE, fused=True)
    scored = replace(exemplars, inputs=layers.scores(exemplars.inputs)) if exemplars else None
    backward = make_backward(
        options.replay, scored, head, len(layers.biases), settings.replay, StepOptions(_BATCH, _RATE, generator)
    )
    batches = Batches(len(labels), _BATCH, settings.cc_cbm.epochs, _FEWEST_STEPS)
    with track_progress(on_progress, "Learning the head", len(batches), "steps") as on_step:
        for batch in batches.shuffle(generator):
            moved = sum((value - start[name]).square().sum() for name, value in head.named_parameters())
            loss = cross_entropy(head(scores[batch]), labels[batch]) + options.pull * moved
            optimiser.zero_grad()
            backward(loss)
            optimiser.step()
            on_step()
    return replace(layers, weights=head.weight.detach().numpy(), biases=head.bias.detach().numpy())
