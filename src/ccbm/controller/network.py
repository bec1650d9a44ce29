"""A CNN as the paper divides it: convolutions, then average pooling and one linear head."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ccbm.core.arrays import Floats, Pixels
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError, suggestion

_BATCH_SIZE = 64


class Network(nn.Module):
    """A CNN over N x S x S x 3 bytes. `body` maps normalised pixels to the last feature map, one channel a unit."""

    mean: Tensor
    std: Tensor

    def __init__(self, body: nn.Module, preprocessing: Preprocessing, classes: int = 0) -> None:
        super().__init__()
        self.body = body
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(getattr(preprocessing, name)).view(3, 1, 1), persistent=False)
        width = _count_units(body, preprocessing.size)
        self.head = nn.ParameterDict({"weight": torch.zeros(classes, width), "bias": torch.zeros(classes)})

    def feature_map(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.body((pixels.to(self.mean.device).permute(0, 3, 1, 2) - self.mean) / self.std)
        return features

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.linear(self.feature_map(pixels).mean(dim=(2, 3)), self.head["weight"], self.head["bias"])

    def add_classes(self, count: int) -> None:
        for name, old in self.head.items():
            self.head[name] = nn.Parameter(torch.cat([old.detach(), old.new_zeros(count, *old.shape[1:])]))

    def weights(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def logits(self, pixels: Pixels) -> Floats:
        return self._run_in_batches(self, pixels, len(self.head["bias"]))

    def activations(self, pixels: Pixels, layer: str | None = None) -> Floats:
        """Return each unit's mean over the image (N x U), in the last feature map or in a module of `body`."""
        if layer is None:
            return self._run_in_batches(
                lambda x: self.feature_map(x).mean(dim=(2, 3)), pixels, self.head["weight"].shape[1]
            )
        modules = {name.removeprefix("model."): module for name, module in self.body.named_modules()}
        if layer not in modules:
            raise CcbmError(f"The network has no layer {layer!r}.{suggestion(layer, modules)}")
        outputs: list[Tensor] = []

        def record_output(module: nn.Module, inputs: Any, output: Any) -> None:
            # Pooled at once, since a later ReLU may change the map in place.
            outputs.extend([output.mean(dim=(2, 3))] if isinstance(output, Tensor) and output.ndim == 4 else [])

        def pool_layer(batch: Tensor) -> Tensor:
            outputs.clear()
            self.feature_map(batch)
            if not outputs:
                raise CcbmError(f"The layer {layer!r} gives no feature map. Name a convolution or a block.")
            return outputs[-1]

        with modules[layer].register_forward_hook(record_output):
            return self._run_in_batches(pool_layer, pixels, 0)

    @torch.no_grad()
    def _run_in_batches(self, function: Callable[[Tensor], Tensor], pixels: Pixels, width: int) -> Floats:
        self.eval()
        outputs = [
            function(torch.tensor(pixels[i : i + _BATCH_SIZE])).cpu().numpy()
            for i in range(0, len(pixels), _BATCH_SIZE)
        ]
        return np.concatenate(outputs) if outputs else np.empty((0, width), np.float32)


@torch.no_grad()
def _count_units(body: nn.Module, size: int) -> int:
    try:
        feature_map = body.eval()(torch.zeros(1, 3, size, size))
    except Exception as error:  # Each architecture fails in its own way.
        reason = str(error).partition("\n")[0]
        raise CcbmError(f"The network cannot take images of {size} pixels ({reason}). Try --image-size 224.") from error
    if not isinstance(feature_map, Tensor) or feature_map.ndim != 4 or feature_map.shape[2] != feature_map.shape[3]:
        raise CcbmError("The network is no CNN: it does not end in a feature map of channels, height and width.")
    return int(feature_map.shape[1])
