"""Sends a request to its operator, or straight to the library where PyTorch has nothing to add."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from einfuse import _calls, _errors
from einfuse._adapters.base import NeedsOperatorError
from einfuse._execute import execute
from einfuse._request import Request, as_number
from einfuse.torch._einsum import Einsum, Settings, current_precision
from einfuse.torch._operators import PARAMETERS, invoke

Call = TypeVar("Call", bound=Callable[..., Any])


def _tensor_or_number(request: Request, name: str, first: Tensor) -> Any:
    value = request.values[name]
    if isinstance(value, Tensor):
        return value.to(first.device) if value.ndim == 0 and value.is_cpu else value
    if value is None or isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat)):
        return value
    if (number := as_number(value)) is None:
        raise _errors.TypeError(f"{request.function}: {name} must be a tensor or a number, not {type(value).__name__}")
    return number


def through_operator(request: Request) -> Any:
    function, attributes = request.function, request.attributes
    if request.out is not None:
        raise _errors.ValueError(
            f"{function}: `out` cannot be used with gradients, autocast, DTensors, meta tensors or torch.compile"
        )
    names = list(request.values)
    first = request.values[names[0]]
    if not isinstance(first, Tensor):
        raise _errors.TypeError(f"{function}: {names[0]} must be a tensor here, not {type(first).__name__}")
    values = {name: _tensor_or_number(request, name, first) for name in names}
    out_dtype = list(attributes.get("out_dtype") or ())
    settings = Settings(attributes.get("precision"), bool(attributes.get("batch_invariant")), attributes.get("options"))

    if function == "einsum":
        operands = [values.pop(name) for name in names[: attributes["operands"]]]
        einsum = Einsum(attributes["spec"], operands, attributes["epilogue"] or "", values, settings)
        return invoke(function, out_dtype, *einsum.flattened())
    arguments = {"dropout": 0.0, **attributes}
    for name, value in values.items():
        is_number = value is not None and not isinstance(value, Tensor)
        if is_number and f"{name}_number" not in PARAMETERS[function]:
            raise _errors.TypeError(f"{function}: {name} must be an array, not {value}")
        arguments[f"{name}_number" if is_number else name] = value
    return invoke(function, *[arguments.get(name) for name in PARAMETERS[function]], out_dtype, *settings)


def plainly_through_operator(request: Request) -> Any:
    """A call of `einfuse` itself means the same with and without gradients."""
    request.attributes["precision"] = request.attributes.get("precision") or "highest"
    if not torch._C._is_any_autocast_enabled():
        return through_operator(request)
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        return through_operator(request)


def run(request: Request) -> Any:
    trains = torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in request.values.values())
    if not (trains or torch.compiler.is_compiling() or torch._C._is_any_autocast_enabled()):
        precision = request.attributes.get("precision")
        request.attributes["precision"] = precision or current_precision()
        try:
            return execute(request)
        except NeedsOperatorError:
            request.attributes["precision"] = precision
    return through_operator(request)


def _native(call: Call) -> Call:
    """The plain call, following autocast and PyTorch's precision setting."""
    request_of = call.request_of  # type: ignore[attr-defined]

    @functools.wraps(call)
    def native_call(*args: Any, **kwargs: Any) -> Any:
        return run(request_of(*args, **kwargs))

    native_call.__module__ = "einfuse.torch"
    return cast(Call, native_call)


einsum = _native(_calls.einsum)
gemm = _native(_calls.gemm)
gemm_softmax = _native(_calls.gemm_softmax)
linear = _native(_calls.linear)
linear_cross_entropy = _native(_calls.linear_cross_entropy)
linear_layernorm = _native(_calls.linear_layernorm)
linear_layernorm_linear = _native(_calls.linear_layernorm_linear)
