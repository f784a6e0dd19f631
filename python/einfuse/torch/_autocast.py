"""Autocast: the operands of products are cast, and a weight only once while autocast stays on."""

import weakref
from collections.abc import Callable

import torch
from torch import Tensor

from einfuse._adapters.torch import CODES, PLAIN_CLASSES, is_traced
from einfuse._request import Request

_NARROW = (torch.bfloat16, torch.float16)
_CASTABLE = (torch.float32, *_NARROW)
_OPERANDS = {
    "gemm": ("a", "b"),
    "gemm_softmax": ("a", "b"),
    "linear": ("x", "weight"),
    "linear_layernorm": ("x", "weight"),
    "linear_layernorm_linear": ("x", "w0", "w1"),
    "linear_cross_entropy": ("x", "weight"),
    "mixture_of_experts": ("x", "gate_up", "down"),
    "feed_forward": ("x", "up_weight", "gate_weight", "down_weight"),
}


class _Casts(dict[int, tuple[Tensor, int, Tensor]]):
    """By a weight's id: the weight, its version, and its cast."""


_current_casts: Callable[[], _Casts | None] = weakref.ref(_Casts())


def _casts() -> _Casts:
    """They last exactly as long as PyTorch's own, which Python can neither read nor watch.

    So they hang on an empty tensor whose cast PyTorch caches, and that nothing else refers to.
    """
    global _current_casts
    if (casts := _current_casts()) is not None:
        return casts
    witness = torch.empty((0, 0), dtype=torch.float32, device="cpu", requires_grad=True)
    witness.casts = casts = _Casts()
    was_enabled = torch.is_autocast_enabled("cpu")
    torch.set_autocast_enabled("cpu", True)
    try:
        torch.mm(witness, witness)
    finally:
        torch.set_autocast_enabled("cpu", was_enabled)
    _current_casts = weakref.ref(casts)
    return casts


def _is_weight(x: Tensor) -> bool:
    """Whether PyTorch would cache its cast, given that it is no view."""
    is_learnt = x.requires_grad and x.is_leaf and x.dtype is torch.float32
    return is_learnt and type(x) in PLAIN_CLASSES and not x.is_inference()


def _may_cache() -> bool:
    """A cast that autograd or a tracer records cannot be shared."""
    is_recorded = torch.is_grad_enabled() or is_traced()
    return torch.is_autocast_cache_enabled() and not (is_recorded or torch.is_inference_mode_enabled())


def _cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    casts = _casts()
    known = casts.get(id(weight))
    if known is None or known[1] != weight._version or known[2].dtype is not dtype:
        known = casts[id(weight)] = weight, weight._version, weight.to(dtype=dtype)
    return known[2]


def _cast(x: Tensor, dtype: torch.dtype, may_cache: bool) -> Tensor:
    whole = x._base if may_cache else None
    if may_cache and whole is None and _is_weight(x):
        return _cast_weight(x, dtype)
    # A layer may read the halves of a weight that PyTorch's steps would take whole.
    if whole is not None and _is_weight(whole) and whole.is_contiguous() and 2 * x.numel() >= whole.numel():
        if x.dtype is whole.dtype and not x.is_neg():
            return _cast_weight(whole, dtype).as_strided(
                x.shape, x.stride(), x.storage_offset() - whole.storage_offset()
            )
    return x.to(dtype=dtype)


def _type_on_device_of(x: Tensor) -> torch.dtype | None:
    device = "cuda" if x.is_cuda else "cpu" if x.is_cpu else None
    return torch.get_autocast_dtype(device) if device and torch.is_autocast_enabled(device) else None


def type_of(operand: Tensor) -> torch.dtype:
    """The type that it has once it is cast."""
    return (operand.dtype in _CASTABLE and _type_on_device_of(operand)) or operand.dtype


def cast(operand: Tensor) -> Tensor:
    dtype = type_of(operand)
    return operand if dtype is operand.dtype else _cast(operand, dtype, _may_cache())


def apply_to(request: Request) -> None:
    """Casts the request's operands in place, and may choose its result's type."""
    function, values, attributes = request.function, request.values, request.attributes
    first = next(iter(values.values()))
    dtype = _type_on_device_of(first) if isinstance(first, Tensor) else None
    if dtype is None or attributes.get("operands") == 1:
        return
    may_cache = _may_cache()
    for name in _OPERANDS.get(function) or list(values)[: attributes["operands"]]:
        x = values.get(name)
        if isinstance(x, Tensor) and x.dtype is not dtype and x.dtype in _CASTABLE:
            values[name] = _cast(x, dtype, may_cache)
    # Autocast keeps softmax, norms and a wider residual stream in f32.
    has_wide_residual = function == "linear" and getattr(values["residual"], "dtype", None) is torch.float32
    stays_wide = has_wide_residual or function in ("gemm_softmax", "linear_layernorm")
    if stays_wide and dtype in _NARROW and first.dtype in _CASTABLE and not attributes.get("out_dtype"):
        attributes["out_dtype"] = (CODES[torch.float32],)
