"""Find a concept's subnetwork by algorithm 1, and hold it still while the rest of the network learns."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, fx, nn

from ccbm.controller.state import Mask, Subnetwork
from ccbm.errors import CcbmError

# These can keep a feature map's shape and still move values between its channels.
_CHANNEL_MIXING_OPS = (
    "permute",
    "transpose",
    "view",
    "reshape",
    "roll",
    "flip",
    "shuffle",
    "matmul",
    "einsum",
    "softmax",
)

Extent = Literal["all", "part"]


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_plain = not list(module.children()) or isinstance(module, nn.Conv2d | nn.BatchNorm2d)
        return is_plain or super().is_leaf_module(module, name)


class ChannelGraph:
    """How channels flow through `body`, skip connections included. It reads the weights as they are when asked."""

    def __init__(self, body: nn.Module, size: int) -> None:
        self._modules = dict(body.named_modules())
        try:
            traced = fx.GraphModule(body, _Tracer().trace(body.eval()))
            interpreter = fx.Interpreter(traced, garbage_collect_values=False)
            with torch.no_grad():
                interpreter.run(torch.zeros(1, 3, size, size, device=next(body.parameters()).device))
        except Exception as error:  # Tracing runs the architecture's own code.
            raise _unsupported_error(str(error).partition("\n")[0]) from error
        self._nodes = list(traced.graph.nodes)
        maps = {node: value for node, value in interpreter.env.items() if isinstance(value, torch.Tensor)}
        self._channels = {node: value.shape[1] if value.ndim == 4 else None for node, value in maps.items()}
        self._units = self._channels[self._nodes[-1]] or 0
        self.subnetwork(np.ones(self._units, bool), 0)  # So that what cannot be followed fails before any training.

    def subnetwork(self, units: Mask, tau: float) -> Subnetwork:
        """Find what feeds the marked `units` of the last feature map. Through a sum, take the union of its branches."""
        active: dict[fx.Node, Mask] = {self._nodes[-1]: units}
        for node in reversed(self._nodes):  # Each node comes after all that read it.
            for source, needed in self._sources(node, active[node], tau) if node in active else []:
                active[source] = needed | active.get(source, False)
        masks: Subnetwork = {}
        for node in self._nodes:
            module = self._module(node)
            if node in active and isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                masks[f"{node.target}.out"] = active[node] | masks.get(f"{node.target}.out", False)
            if node in active and isinstance(module, nn.Conv2d):
                masks[f"{node.target}.in"] = active[node.all_input_nodes[0]] | masks.get(f"{node.target}.in", False)
        return masks

    def _module(self, node: fx.Node) -> nn.Module | None:
        return self._modules[str(node.target)] if node.op == "call_module" else None

    def _sources(self, node: fx.Node, units: Mask, tau: float) -> list[tuple[fx.Node, Mask]]:
        """List each feature map that `node` reads, and the channels of it that reach `units`."""
        module = self._module(node)
        sources = [source for source in node.all_input_nodes if source in self._channels]
        if isinstance(module, nn.Conv2d):
            strong = (module.weight.detach().abs().sum(dim=(2, 3)) > tau).cpu().numpy() & units[:, None]
            return [(sources[0], strong.reshape(module.groups, -1, strong.shape[1]).any(axis=1).ravel())]
        if node.target is torch.cat and node.kwargs.get("dim", node.args[-1]) == 1:
            inputs: Any = node.args[0]
            ends = np.cumsum([self._channels[input_node] for input_node in inputs])
            return list(zip(inputs, np.split(units, ends[:-1]), strict=True))
        name = type(module).__name__ if module else getattr(node.target, "__name__", str(node.target))
        has_weights = node.op == "get_attr" or (
            module and not isinstance(module, nn.BatchNorm2d) and module.state_dict()
        )
        mixes = any(word in name.lower() for word in _CHANNEL_MIXING_OPS)
        if has_weights or mixes or any(self._channels[source] != len(units) for source in sources):
            raise _unsupported_error(f"{name} at {node.name}")
        return [(source, units) for source in sources]


def _unsupported_error(reason: str) -> CcbmError:
    return CcbmError(
        f"The search for subnetworks cannot follow this network's channels ({reason}). It follows convolutions, "
        "batch norm, sums, products and concatenations, as in ResNet, VGG, MobileNet and EfficientNet."
    )


def frozen_masks(body: nn.Module, subnetwork: Subnetwork, extent: Extent) -> dict[str, Tensor]:
    """Return, by name, which entries of each parameter and batch-norm statistic are frozen.

    `part` freezes what leads into a unit of the subnetwork, and `all` also the filters that read one.
    """
    masks = {}
    for path, module in body.named_modules():
        units = subnetwork.get(f"{path}.out")
        if units is None:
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
    """Return the share of `body`'s parameters that `masks` freeze."""
    sizes = {name: parameter.numel() for name, parameter in body.named_parameters()}
    shares = [float(masks[name].float().mean()) if name in masks else 0 for name in sizes]
    return float(np.average(shares, weights=list(sizes.values())))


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
                parameter.requires_grad_(False)
                stack.callback(parameter.requires_grad_, True)
            elif name in masks:
                stack.enter_context(parameter.register_hook(partial(Tensor.masked_fill, mask=masks[name], value=0)))  # type: ignore[no-untyped-call]
                partly_frozen.append((parameter.data, masks[name], parameter.data.clone()))
        for name, module in body.named_modules():
            mask = masks.get(f"{name}.running_mean")
            if isinstance(module, nn.BatchNorm2d) and mask is not None:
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
