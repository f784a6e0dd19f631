"""CuPy arrays."""

from collections.abc import Callable, Iterable
from typing import Any

import cupy

from einfuse import _dtypes
from einfuse._adapters.base import Adapter, Description
from einfuse._adapters.numpy import describe_strided


class CupyAdapter(Adapter):
    def describe(self, array: Any) -> Description:
        return describe_strided(array, array.data.ptr, array.device.id)

    def allocate(self, code: int, shape: tuple[int, ...], device: int, inputs: Iterable[Any]) -> tuple[Any, int]:
        with cupy.cuda.Device(device):
            array = cupy.empty(shape, _dtypes.numpy_type(code))
        return array, array.data.ptr

    def scalar(self, number: complex, code: int, beside: Any) -> Any:
        with beside.device:
            return cupy.full((), number, _dtypes.numpy_type(code))

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def is_capturing(self, device: int) -> bool:
        with cupy.cuda.Device(device):
            return bool(cupy.cuda.get_current_stream(device).is_capturing())

    def mark(self, device: int) -> Callable[[], bool]:
        with cupy.cuda.Device(device):
            event = cupy.cuda.Event(disable_timing=True)
            event.record(cupy.cuda.get_current_stream(device))
        return lambda: bool(event.done)


ADAPTER = CupyAdapter()
