"""What a call does on tensors of any kind, once no compiler needs to see it as an operator."""

from typing import Any

import torch

from einfuse import _errors
from einfuse._adapters.base import NeedsOperatorError
from einfuse._execute import execute
from einfuse._request import Request
from einfuse.torch import _autocast, _total_loss
from einfuse.torch._autograd import forward, train
from einfuse.torch._outline import outline_of
from einfuse.torch._tensors import (
    ORDINARY_CLASSES,
    check_tensors,
    is_distributed,
    lift_changing_floats,
    tensors_and_numbers,
    uses_tf32,
)


def refuse_out(request: Request) -> None:
    if request.out is not None:
        reasons = "gradients, autocast, DTensors, meta tensors or torch.compile"
        raise _errors.ValueError(f"{request.function}: `out` cannot be used with {reasons}")


def _draw(request: Request, is_sharded: bool) -> None:
    """Turns the probability of a layer's dropout into inputs, with a seed from PyTorch's generator.

    The seed lies on the device, so each replay of a captured graph draws a new one.
    """
    values, probability = request.values, request.attributes.pop("dropout")
    x = values["x"]
    if not (request.attributes.pop("stock_mask", False) or is_sharded):
        values["probability"], values["seed"] = probability, torch.randint(1 << 62, (), device=x.device)
        return
    # A shard's coordinates are not those of the whole, so it takes a mask, which is split like the rows.
    weight = values["weight"]
    if x.ndim == 0 or weight.ndim != 2:
        outline_of(request)  # It names what is wrong.
    like = x[..., :1].expand(*x.shape[:-1], weight.shape[0])
    keep = torch.empty_like(like, dtype=torch.bool, memory_format=torch.contiguous_format)
    values["keep"] = keep.bernoulli_(1 - probability)
    values["scale"] = 1 / (1 - probability) if probability < 1 else 0.0


def perform(request: Request) -> Any:
    """It follows autocast, and changes the request."""
    values = request.values.values()
    trains = torch.is_grad_enabled() and torch._C._any_requires_grad(*values)
    casts, drops = torch._C._is_any_autocast_enabled(), "dropout" in request.attributes
    if not (trains or casts or drops):
        try:
            return execute(request, uses_tf32())
        except NeedsOperatorError:
            pass
    refuse_out(request)

    is_sharded = False
    if not ORDINARY_CLASSES.issuperset(map(type, values)):
        request.values = tensors_and_numbers(request)
        check_tensors(request)
        lift_changing_floats(request)
        is_sharded = is_distributed(request.values.values())
    if drops:
        _draw(request, is_sharded)
    if casts and (is_sharded or not trains):
        _autocast.apply_to(request)
    if is_sharded:
        from einfuse.torch._distributed import sharded

        return sharded(request)
    if not trains:
        return forward(request)
    if request.function == "linear_cross_entropy" and _total_loss.is_worthwhile(request):
        return _total_loss.total_loss(request)
    return train(request)
