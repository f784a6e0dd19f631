"""PyTorch tensors, read directly: DLPack refuses Parameters, conjugate views and a GPU that is not the current one."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from einfuse import _dtypes, _errors
from einfuse._adapters.base import CPU, Adapter, Description, NeedsOperatorError, UnknownDeviceError

DTYPES: list[torch.dtype] = [getattr(torch, name) for name in _dtypes.NAMES]
CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
IS_NESTED = "is a nested tensor, whose sequences differ in length; pass their rows as one matrix, or pad them"


@functools.cache
def _device(index: int) -> torch.device:
    return torch.device("cpu") if index == CPU else torch.device("cuda", index)


@functools.lru_cache(maxsize=4096)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))


def check_device(tensor: torch.Tensor) -> None:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise UnknownDeviceError(f"lies on {tensor.device}, neither the CPU nor a CUDA GPU")


def is_traced() -> bool:
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def tracks_tangents() -> bool:
    return forward_ad._current_level >= 0


def is_changing(number: Any) -> bool:
    """Whether the compiler is tracing a float whose value may differ in the next call."""
    if not (torch.compiler.is_compiling() and isinstance(number, (float, torch.SymFloat))):
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not has_static_value(number)


def changing_number(number: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As a 0-d tensor. The compiler follows a symbolic float through a product, but not through `torch.full`."""
    return (torch.ones((), dtype=torch.float64, device=device) * number).to(dtype)


class TorchAdapter(Adapter):
    def describe_first(self, array: torch.Tensor) -> Description:
        if is_traced() or array.is_meta:
            raise NeedsOperatorError("is being traced, and a plan cannot be")
        return self.describe(array)

    def describe(self, array: torch.Tensor) -> Description:
        if array.requires_grad and torch.is_grad_enabled():
            raise NeedsOperatorError("requires a gradient, which a plan would lose; detach it or use torch.no_grad()")
        if tracks_tangents() and forward_ad.unpack_dual(array).tangent is not None:
            raise _errors.ValueError("has a tangent, and einfuse has no forward-mode derivatives")
        if type(array) not in PLAIN_CLASSES and array.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise NeedsOperatorError(f"is a {type(array).__name__}, which a plan cannot read")
        code = CODES.get(array.dtype)
        if code is None:
            raise _dtypes.unsupported(array.dtype)
        if not array.is_cuda:
            check_device(array)
        if array.is_conj() or array.is_neg():
            array = array.resolve_conj().resolve_neg()
        try:
            address = array.data_ptr()
            if not address and array._is_zerotensor():  # Some of autograd's zero gradients have no memory.
                return self.describe(torch.zeros_like(array))
            return address, code, array.get_device(), array.shape, array.stride(), array
        except RuntimeError as error:
            raise _errors.TypeError(IS_NESTED if array.is_nested else f"is no plain strided tensor: {error}") from None

    def describe_output(self, array: torch.Tensor) -> Description:
        if array.is_conj() or array.is_neg():
            raise _errors.ValueError("is a conjugate or negative view, which cannot be written")
        return self.describe(array)

    def allocate(self, code: int, shape: tuple[int, ...], device: int, inputs: Iterable[Any]) -> tuple[Any, int]:
        # torch.empty(shape) takes three times as long.
        array = torch.empty_strided(shape, _dense_strides(shape), dtype=DTYPES[code], device=_device(device))
        return array, array.data_ptr()

    def scalar(self, number: complex, code: int, beside: Any) -> Any:
        if is_changing(number):
            return changing_number(number, DTYPES[code], beside.device)
        return torch.full((), number, dtype=DTYPES[code], device=beside.device)

    def stream(self, device: int) -> int:
        # torch.cuda.current_stream() takes as long as the rest of a call.
        return torch._C._cuda_getCurrentRawStream(device)

    def finish(self, device: int, overwritten: tuple[Any, ...]) -> None:
        if overwritten:  # Autograd must notice if it saved one of them.
            torch.autograd.graph.increment_version(overwritten)

    def is_capturing(self, device: int) -> bool:
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def mark(self, device: int) -> Callable[[], bool]:
        return torch.cuda.current_stream(device).record_event().query


ADAPTER = TorchAdapter()
