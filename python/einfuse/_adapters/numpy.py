"""NumPy arrays, those of ml_dtypes included."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from einfuse import _dtypes, _errors
from einfuse._adapters.base import CPU, Adapter, Description


@functools.cache
def _code_of(dtype: np.dtype[Any]) -> int:
    if not dtype.isnative:
        raise _errors.TypeError(f"has a foreign byte order ({dtype.str}); convert it with astype('{dtype.name}')")
    return _dtypes.code_of(dtype)


def describe_strided(array: Any, address: int, device: int) -> Description:
    """For any array with NumPy's attributes, whose strides count bytes."""
    code, size = _code_of(array.dtype), array.itemsize
    if any(stride % size and extent > 1 for stride, extent in zip(array.strides, array.shape, strict=True)):
        raise _errors.ValueError(f"has strides {array.strides} that split its {size}-byte elements; pass a copy")
    return address, code, device, array.shape, tuple(stride // size for stride in array.strides), array, False


class NumpyAdapter(Adapter):
    def describe(self, array: Any) -> Description:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise _errors.TypeError("is a masked array, whose mask would be lost; pass its filled()")
        return describe_strided(array, array.ctypes.data, CPU)

    def describe_output(self, array: Any) -> Description:
        if not array.flags.writeable:
            raise _errors.ValueError("is read-only")
        return self.describe(array)

    def allocate(self, code: int, shape: tuple[int, ...], device: int, inputs: Iterable[Any]) -> tuple[Any, int]:
        array = np.empty(shape, _dtypes.numpy_type(code))
        return array, array.ctypes.data

    def scalar(self, number: complex, code: int, beside: Any) -> Any:
        return np.array(number, _dtypes.numpy_type(code))


ADAPTER = NumpyAdapter()
