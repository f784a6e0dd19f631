"""The kinds of tensors that a call may be given, and the checks that the compiled library cannot make."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from einfuse import _errors
from einfuse._adapters.torch import IS_NESTED, PLAIN_CLASSES, changing_number, is_traced
from einfuse._request import Request, as_number
from einfuse._stand_ins import Repeated

#: What the compiled library may be able to read as it is.
ORDINARY_CLASSES = frozenset({*PLAIN_CLASSES, type(None), bool, int, float, complex})


def uses_tf32() -> bool:
    """As `torch.backends.cuda.matmul.fp32_precision` says, which takes four times as long."""
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


def is_distributed(tensors: Iterable[Any]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(tensor, module.DTensor) for tensor in tensors)


def are_concrete(tensors: Iterable[Tensor]) -> bool:
    """Whether they have memory, and nothing watches what is done with them."""
    if is_traced() or torch.compiler.is_compiling():
        return False
    return all(type(x) in PLAIN_CLASSES and not x.is_meta for x in tensors)


def _kind_of(value: object) -> str:
    if isinstance(value, Repeated):
        return f"a {value.selector.kind} of a {type(value.selector.integers).__name__}"
    return type(value).__name__


def tensors_and_numbers(request: Request) -> dict[str, Any]:
    """The values as an operator takes them."""
    first_name, first = next(iter(request.values.items()))
    if not isinstance(first, Tensor):
        raise _errors.TypeError(f"{request.function}: {first_name} must be a tensor here, not {_kind_of(first)}")
    values = dict(request.values)
    for name, value in request.values.items():
        if isinstance(value, Tensor):
            values[name] = value.to(first.device) if value.ndim == 0 and value.is_cpu else value
        elif not (value is None or isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat))):
            values[name] = as_number(value)
            if values[name] is None:
                kind = _kind_of(value)
                raise _errors.TypeError(f"{request.function}: {name} must be a tensor or a number, not {kind}")
    return values


def lift_changing_floats(request: Request) -> None:
    """The compiler makes a graph for each value of a float that reaches an operator; a 0-d tensor needs only one.

    An epilogue's inputs do not widen its work, so an f64 tensor means the same as the number.
    """
    values = request.values
    if type(request.attributes.get("eps")) is torch.SymFloat:
        values["eps"] = request.attributes.pop("eps")
    for name, value in values.items():
        if type(value) is torch.SymFloat:
            values[name] = changing_number(value, torch.float64, next(iter(values.values())).device)


def check_tensors(request: Request) -> None:
    """Refuses what an outline, which sees only types and shapes, would let through. The first value is a tensor."""
    first_name, first = next(iter(request.values.items()))
    for name, x in request.values.items():
        if not isinstance(x, Tensor):
            continue
        if x.is_nested:
            raise _errors.TypeError(f"{request.function}: {name} {IS_NESTED}")
        # One meta tensor sends a call to its fake kernel. A 0-d CPU tensor may stand for a number on any device.
        if x.is_meta != first.is_meta and not (x.ndim == 0 and x.is_cpu):
            place = f"{name} lies on {x.device}, but {first_name} lies on {first.device}"
            raise _errors.TypeError(f"{request.function}: {place}")
