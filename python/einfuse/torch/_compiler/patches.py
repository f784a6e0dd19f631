"""Turns a convolution over patches that do not overlap into the product that it is. It reads Dynamo's graph."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from einfuse.torch._compiler.inductor import are_equal

_DEFAULTS = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}


def _patch_product(images: Tensor, weight: Tensor, bias: Tensor | None, layout: torch.memory_format) -> Tensor:
    height, width = weight.shape[2:]
    patches = images.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5).flatten(3)
    return F.linear(patches, weight.flatten(1), bias).permute(0, 3, 1, 2).contiguous(memory_format=layout)


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value, value)


def _is_a_patch_product(result: Tensor, given: dict[str, Any]) -> bool:
    """Wider types are left to cuDNN, which has a setting of its own for TF32."""
    if result.ndim != 4 or result.dtype not in (torch.float16, torch.bfloat16) or given["groups"] != 1:
        return False
    images, patch = given["input"].meta["example_value"], tuple(given["weight"].meta["example_value"].shape[2:])
    if not all(isinstance(size, int) and size > 1 for size in patch) or _pair(given["stride"]) != patch:
        return False
    fills = all(are_equal(images.shape[2 + i], size * result.shape[2 + i]) for i, size in enumerate(patch))
    return fills and _pair(given["padding"]) == (0, 0) and _pair(given["dilation"]) == (1, 1)


def multiply_patches(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=torch.conv2d):
        given, result = (
            _DEFAULTS | dict(zip(_DEFAULTS, node.args, strict=False)) | node.kwargs,
            node.meta["example_value"],
        )
        if _is_a_patch_product(result, given):
            layout = torch.channels_last if are_equal(result.stride(1), 1) else torch.contiguous_format
            node.target, node.kwargs = _patch_product, {}
            node.args = (given["input"], given["weight"], given["bias"], layout)
            module.recompile()
