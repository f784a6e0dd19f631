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


def _draw_mask(request: Request, is_sharded: bool) -> None:
    """Turns the probability of a linear_layernorm's dropout into a mask from PyTorch's generator, and a scale."""
    x, weight, probability = request.values["x"], request.values["weight"], request.attributes.pop("dropout")
    if x.ndim == 0 or weight.ndim != 2:
        outline_of(request)  # It names what is wrong.
    shape = (*x.shape[:-1], weight.shape[0])
    if is_sharded:  # The mask is split like the rows.
        keep = torch.empty_like(x[..., :1].expand(shape), dtype=torch.bool, memory_format=torch.contiguous_format)
    else:
        keep = x.new_empty(shape, dtype=torch.bool)
    request.values["keep"] = keep.bernoulli_(1 - probability)
    request.values["scale"] = 1 / (1 - probability) if probability < 1 else 0.0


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
        _draw_mask(request, is_sharded)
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
