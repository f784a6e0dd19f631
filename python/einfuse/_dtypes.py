"""Element types. Inside the package a type is its code: its position in the library's list."""

from typing import Any, NamedTuple

import numpy as np

from einfuse import _core, _errors


class _Type(NamedTuple):
    #: What NumPy, ml_dtypes, PyTorch, CuPy and JAX all call it.
    name: str
    #: DLPack's type code and bits.
    dlpack: tuple[int, int]


_TYPES = {
    "bool": _Type("bool", (6, 8)),
    "i8": _Type("int8", (0, 8)),
    "u8": _Type("uint8", (1, 8)),
    "i32": _Type("int32", (0, 32)),
    "i64": _Type("int64", (0, 64)),
    "e4m3": _Type("float8_e4m3fn", (10, 8)),
    "e5m2": _Type("float8_e5m2", (12, 8)),
    "f16": _Type("float16", (2, 16)),
    "bf16": _Type("bfloat16", (4, 16)),
    "f32": _Type("float32", (2, 32)),
    "f64": _Type("float64", (2, 64)),
    "c64": _Type("complex64", (5, 64)),
    "c128": _Type("complex128", (5, 128)),
}

NAMES = [_TYPES[short].name for short in _core.TYPE_NAMES]
CODES = {name: code for names in (NAMES, _core.TYPE_NAMES) for code, name in enumerate(names)}
DLPACK_CODES = {_TYPES[short].dlpack: code for code, short in enumerate(_core.TYPE_NAMES)}


def unsupported(dtype: object) -> _errors.TypeError:
    return _errors.TypeError(f"has the element type {dtype}; convert it to one of {', '.join(NAMES)}")


def code_of(dtype: Any) -> int:
    """From any framework's type, its name, or its name in the epilogue language."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = "None" if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in CODES:
        raise unsupported(name)
    return CODES[name]


def numpy_type(code: int) -> np.dtype[Any]:
    name = NAMES[code]
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise _errors.TypeError(f"a {name} result needs ml_dtypes: pip install ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))
