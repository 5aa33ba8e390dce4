"""Leaving parts of a pretrained backbone as they are."""

from typing import Any

import torch
from torch import nn

from leafsight.nets.shapes import is_depthwise


def freeze(backbone: nn.Module, stride: int, depthwise: bool, side: int = 256) -> list[nn.Module]:
    """Freeze the layers up to `stride`, and depthwise filters if asked. Returns the layers to keep in eval mode.

    Both are where a CPU spends most of a backward pass, for few parameters.
    """
    early: list[nn.Module] = []
    reached = False

    def note(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal reached
        reached |= isinstance(layer, nn.Conv2d) and 1 < output.shape[-1] < side / max(stride, 1)
        if not reached:
            early.append(layer)

    if stride:
        owners = [layer for layer in backbone.modules() if next(layer.parameters(recurse=False), None) is not None]
        hooks = [layer.register_forward_hook(note) for layer in owners]
        with torch.no_grad():
            backbone.eval()(torch.zeros(1, 3, side, side))
        backbone.train()
        for hook in hooks:
            hook.remove()
    filters = [layer for layer in backbone.modules() if depthwise and is_depthwise(layer)]
    for layer in (*early, *filters):
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    return early
