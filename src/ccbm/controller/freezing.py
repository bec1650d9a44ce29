"""Hold a subnetwork still while the rest of the network learns."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ccbm.controller.state import Subnetwork

Extent = Literal["all", "part"]


def frozen_masks(body: nn.Module, subnetwork: Subnetwork, extent: Extent) -> dict[str, Tensor]:
    """Return, by name, which entries of each parameter and batch-norm statistic are frozen.

    `part` freezes what leads into a unit of the subnetwork, and `all` also the filters that read one.
    """
    masks = {}
    for path, module in body.named_modules():
        if (units := subnetwork.get(f"{path}.out")) is None:
            continue
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            mask = units
            if isinstance(module, nn.Conv2d) and name == "weight":
                input_mask = (
                    subnetwork[f"{path}.in"].reshape(module.groups, -1).repeat(len(units) // module.groups, axis=0)
                )
                mask = (units[:, None] | (input_mask & (extent == "all")))[:, :, None, None]
            if tensor.ndim and mask.any():
                masks[f"{path}.{name}"] = torch.tensor(mask, device=tensor.device)
    return masks


def frozen_share(body: nn.Module, masks: dict[str, Tensor]) -> float:
    sizes = {name: parameter.numel() for name, parameter in body.named_parameters()}
    return float(
        np.average([float(masks[n].float().mean()) if n in masks else 0 for n in sizes], weights=[*sizes.values()])
    )


@contextmanager
def hold_frozen(body: nn.Module, masks: dict[str, Tensor]) -> Iterator[Callable[[], None]]:
    """Give frozen entries no gradient. Call what this yields after each step, to undo momentum and weight decay.

    A frozen unit's batch norm uses its stored statistics in training too, and keeps them.
    """
    partly_frozen: list[tuple[Tensor, Tensor, Tensor]] = []

    def restore() -> None:
        for tensor, mask, saved in partly_frozen:
            torch.where(mask, saved, tensor, out=tensor)

    with ExitStack() as stack:
        for name, parameter in body.named_parameters():
            if name in masks and masks[name].all():  # Which also spares its share of the backward pass.
                stack.callback(parameter.requires_grad_(False).requires_grad_, True)
            elif name in masks:
                stack.enter_context(parameter.register_hook(partial(Tensor.masked_fill, mask=masks[name], value=0)))  # type: ignore[no-untyped-call]
                partly_frozen.append((parameter.data, masks[name], parameter.data.clone()))
        for name, module in body.named_modules():
            if isinstance(module, nn.BatchNorm2d) and (mask := masks.get(f"{name}.running_mean")) is not None:
                saved = {key: getattr(module, key).clone() for key in ("running_mean", "running_var")}
                stack.enter_context(module.register_forward_hook(partial(_apply_stored_statistics, mask, saved)))
        yield restore


def _apply_stored_statistics(
    mask: Tensor, saved: dict[str, Tensor], module: Any, inputs: Any, output: Tensor
) -> Tensor:
    if not module.training:
        return output
    for key, values in saved.items():
        statistic = getattr(module, key).data
        torch.where(mask, values, statistic, out=statistic)
    stored: Tensor = module.eval().forward(*inputs)  # Its own `forward`, as timm's applies an activation too.
    module.train()
    return stored if mask.all() else torch.where(mask[:, None, None], stored, output)
