"""CC-CBM's dense head: equation 4 without the elastic net, by Adam, with or without replay."""

from dataclasses import replace

import torch
from torch.nn.functional import cross_entropy

from ccbm.cbm.layers import Layers
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.batches import Batches
from ccbm.core.progress import OnProgress, track_progress
from ccbm.replay.exemplars import Exemplars
from ccbm.replay.methods import make_backward
from ccbm.settings import Settings

_RATE = 0.001
_BATCH = 128
_FEWEST_STEPS = 500


def fit_dense_head(
    layers: Layers,
    images: EmbeddedImages,
    pull: float,
    replay: str | None,
    exemplars: Exemplars | None,
    settings: Settings,
    seed: int,
    on_progress: OnProgress,
) -> Layers:
    """Minimise cross-entropy + `pull` * |head - its start|^2. `images` are labelled among all classes."""
    generator = torch.Generator().manual_seed(seed)
    scores, labels = torch.tensor(layers.scores(images.features)), torch.tensor(images.labels)
    start = {"weight": torch.tensor(layers.weights), "bias": torch.tensor(layers.biases)}
    head = torch.nn.Linear(len(layers.concepts), len(layers.biases))
    head.load_state_dict(start)
    optimiser = torch.optim.Adam(head.parameters(), lr=_RATE, fused=True)
    scored = replace(exemplars, inputs=layers.scores(exemplars.inputs)) if exemplars else None
    backward = make_backward(replay, scored, head, len(layers.biases), settings.replay, _BATCH, _RATE, generator)
    batches = Batches(len(labels), _BATCH, settings.cc_cbm.epochs, _FEWEST_STEPS)
    with track_progress(on_progress, "Learning the head", len(batches), "steps") as on_step:
        for batch in batches.shuffled(generator):
            moved = sum((value - start[name]).square().sum() for name, value in head.named_parameters())
            loss = cross_entropy(head(scores[batch]), labels[batch]) + pull * moved
            optimiser.zero_grad()
            backward(loss)
            optimiser.step()
            on_step()
    return replace(layers, weights=head.weight.detach().numpy(), biases=head.bias.detach().numpy())
