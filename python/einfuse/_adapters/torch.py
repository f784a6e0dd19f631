"""PyTorch tensors. The compiled library reads ordinary ones by itself; the others are described here.

`__dlpack__` would refuse Parameters, conjugate views and a GPU that is not the current one.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.autograd import forward_ad, profiler

from einfuse import _core, _dtypes, _errors
from einfuse._adapters.base import CPU, Adapter, Description, NeedsOperatorError, Recorder, UnknownDeviceError
from einfuse._adapters.loans import LOANS
from einfuse._request import Request, as_tuple

DTYPES: list[torch.dtype] = [getattr(torch, name) for name in _dtypes.NAMES]
CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
IS_NESTED = "is a nested tensor, whose sequences differ in length; pass their rows as one matrix, or pad them"


@functools.cache
def _device(index: int) -> torch.device:
    return torch.device("cpu") if index == CPU else torch.device("cuda", index)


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


def _recorder() -> Recorder | None:
    return torch._C._profiler._RecordFunctionFast if profiler._is_profiler_enabled else None


def _host(device: int) -> tuple[int, Callable[..., torch.Tensor], Recorder | None]:
    """The stream, an allocator of a shape, strides and a type, and the recorder.

    Inductor's allocators skip the dispatcher, and use the current GPU. torch.cuda.current_stream() alone would take as
    long as the rest of a call.
    """
    if device == CPU:
        return 0, guards._empty_strided_cpu, _recorder()
    is_current = torch._C._cuda_getDevice() == device
    allocate = guards._empty_strided_cuda if is_current else functools.partial(_empty, device)
    return torch._C._cuda_getCurrentRawStream(device), allocate, _recorder()


def _empty(device: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=_device(device))


class TorchAdapter(Adapter):
    def run_directly(self, request: Request, tf32: bool, plan: _core.Plan | None) -> Any:
        values, out = request.values, () if request.out is None else as_tuple(request.out)
        # The long way names what is wrong with such a call, and lets go of other frameworks' arrays.
        if is_traced() or tracks_tangents() or LOANS.pending or not (out or request.out is None):
            return None
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*values.values(), *out):
            return None
        results = _core.run(request.function, values, request.attributes, out, None, tf32, plan)
        if out and results is not None:
            self.finish(CPU, out)
        return results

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
        if array.is_neg():
            array = array.resolve_neg()
        try:
            address = array.data_ptr()
            if not address and array._is_zerotensor():  # Some of autograd's zero gradients have no memory.
                return self.describe(torch.zeros_like(array))
            return address, code, array.get_device(), array.shape, array.stride(), array, array.is_conj()
        except RuntimeError as error:
            raise _errors.TypeError(IS_NESTED if array.is_nested else f"is no plain strided tensor: {error}") from None

    def describe_output(self, array: torch.Tensor) -> Description:
        if array.is_conj() or array.is_neg():
            raise _errors.ValueError("is a conjugate or negative view, which cannot be written")
        return self.describe(array)

    def allocate(self, code: int, shape: tuple[int, ...], device: int, inputs: Iterable[Any]) -> tuple[Any, int]:
        array = torch.empty(shape, dtype=DTYPES[code], device=_device(device))
        return array, array.data_ptr()

    def scalar(self, number: complex, code: int, beside: Any) -> Any:
        if is_changing(number):
            return changing_number(number, DTYPES[code], beside.device)
        return torch.full((), number, dtype=DTYPES[code], device=beside.device)

    def stream(self, device: int) -> int:
        return _host(device)[0]

    def recorder(self) -> Recorder | None:
        return _recorder()

    def finish(self, device: int, overwritten: tuple[Any, ...]) -> None:
        if overwritten:  # Autograd must notice if it saved one of them.
            torch.autograd.graph.increment_version(overwritten)

    def is_capturing(self, device: int) -> bool:
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def mark(self, device: int) -> Callable[[], bool]:
        return torch.cuda.current_stream(device).record_event().query


ADAPTER = TorchAdapter()
_core.know_tensors(PLAIN_CLASSES, DTYPES, _dtypes.DLPACK_CODES, _host)
