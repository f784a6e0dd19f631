"""Quantised operands: codes, and a scale for each block of them."""

import operator
from collections.abc import Sequence
from typing import Any

from einfuse import _checkpoints, _errors
from einfuse._arrays import as_bytes, converted, is_array, padded, row_major, type_name
from einfuse._stand_ins import Coded

#: The type of the array that holds each format's codes.
STORAGE = {
    **dict.fromkeys(["u4", "i4", "e2m1", "u8"], "uint8"),
    "i8": "int8",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
PACKED = ("u4", "i4", "e2m1")
UNSIGNED = ("u4", "u8")
_OF_ELEMENTS = {storage: name for name, storage in STORAGE.items() if name not in PACKED}
#: A GPU loads rows fastest that start at multiples of so many bytes.
_ROW_BYTES = 16
#: Where each of 32 codes lies once they are interleaved: see Format::place_of in src/problem/formats.hpp.
_PLACES = [position // 2 % 4 * 8 + position % 2 * 4 + position // 8 for position in range(32)]
#: The e8m0 code of 2.
_MOST_SMALL_SCALE = 128


def check_format(asker: str, format: Any) -> None:
    if not isinstance(format, str) or format not in STORAGE:
        raise _errors.ValueError(f"{asker}: format is {format!r}; choose from {', '.join(STORAGE)}")


def block_of(asker: str, block: Any, shape: Sequence[int]) -> tuple[int, ...]:
    try:
        lengths = tuple(operator.index(length) for length in block)
    except TypeError:
        lengths = None
    if lengths is None or len(lengths) != len(shape) or any(length < 1 for length in lengths):
        rule = f"it must have a whole length of at least 1 for each dimension of {tuple(shape)}"
        raise _errors.ValueError(f"{asker}: block is {block!r}; {rule}")
    return lengths


def blocks_in(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple((extent + length - 1) // length for extent, length in zip(shape, block, strict=True))


class Quantized(Coded):
    """An operand that stands for `(codes - zeros) * scales`, with one scale and zero for each `block` of codes.

    `codes` is i8, u8, e4m3 or e5m2. With `format` "u4", "i4" or "e2m1" it is u8, with two codes in each byte along the
    last dimension, the low half first. `scales` is floating, or e8m0, which may come as u8.

        ef.einsum("mk,nk->mn", x, ef.Quantized(codes, scales, zeros, block=(1, 128), format="u4"))
    """

    __module__ = "einfuse"

    def __init__(
        self, codes: Any, scales: Any, zeros: Any = None, *, block: Sequence[int], format: str | None = None
    ) -> None:
        tables = {"scales": scales} if zeros is None else {"scales": scales, "zeros": zeros}
        for name, array in {"codes": codes, **tables}.items():
            if not is_array(array) or isinstance(array, Coded):
                raise _errors.TypeError(f"Quantized: {name} must be an array, not {type(array).__name__}")
        if type_name(codes) == "float4_e2m1fn_x2" and format in (None, "e2m1"):
            codes, format = as_bytes(codes), "e2m1"
        if format is None and type_name(codes) not in _OF_ELEMENTS:
            raise _errors.TypeError(f"Quantized: codes is {codes.dtype}; it must be {' or '.join(_OF_ELEMENTS)}")
        self.format = _OF_ELEMENTS[type_name(codes)] if format is None else format
        check_format("Quantized", self.format)
        if type_name(codes) != STORAGE[self.format]:
            raise _errors.TypeError(
                f"Quantized: codes is {codes.dtype}, but {format} codes lie in {STORAGE[self.format]}"
            )
        if "float" not in type_name(scales) and type_name(scales) != "uint8":
            raise _errors.TypeError(f"Quantized: scales is {scales.dtype}; it must be floating, or e8m0 in uint8")
        if self.format in PACKED and not codes.shape:
            raise _errors.ValueError(f"Quantized: codes has no dimension along which {format} codes could be packed")
        self.codes, self.zeros = codes, zeros
        self.scales = as_bytes(scales) if type_name(scales) == "float8_e8m0fnu" else scales
        self.block = block_of("Quantized", block, self.shape)
        for name, table in tables.items():
            if tuple(table.shape) != blocks_in(self.shape, self.block):
                shapes = f"the shape {tuple(table.shape)}, but must have {blocks_in(self.shape, self.block)}"
                reason = f"one for each block of {self.block} in {self.shape} {self.format} codes"
                raise _errors.ValueError(f"Quantized: {name} has {shapes}: {reason}")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array that it stands for."""
        shape = tuple(self.codes.shape)
        return (*shape[:-1], 2 * shape[-1]) if self.format in PACKED else shape

    @property
    def dtype(self) -> Any:
        """Of its scales."""
        return self.scales.dtype

    @property
    def device(self) -> Any:
        return self.codes.device

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, format={self.format!r}, block={self.block})"

    def dense(self) -> Any:
        """In f32, or with f64 scales in f64."""
        from einfuse._calls import einsum

        return einsum("...->...", self)

    def prepare(self) -> "Quantized":
        """An equal operand, laid out for the fastest kernels. Its arrays are private: save those of `portable()`."""
        prepared = self.with_codes(self.codes, self.layout)
        prepared.scales = row_major(self.scales)
        whole_runs = self.shape and self.shape[-1] % 32 == 0 and min(self.block[-1], self.shape[-1]) % 32 == 0
        if self.format in PACKED and whole_runs and 0 not in self.shape:
            prepared.codes = _checkpoints.shuffled(self.portable().codes, [_PLACES.index(at) for at in range(32)])
            is_mxfp4 = self.format == "e2m1" and type_name(self.scales) == "uint8" and self.zeros is None
            is_small = is_mxfp4 and bool((self.scales <= _MOST_SMALL_SCALE).all())
            prepared.layout = "interleaved small " if is_small else "interleaved "
        elif self.codes.shape:
            *rows, length = self.codes.shape
            lines = padded(as_bytes(self.codes), (*rows, -(-length // _ROW_BYTES) * _ROW_BYTES))
            prepared.codes = row_major(lines)[..., :length].view(self.codes.dtype)
        if self.zeros is not None:
            prepared.zeros = row_major(self.zeros)
            values = converted(prepared.zeros, "float32")
            if self.format in UNSIGNED and bool(((values >= 0) & (values <= 255) & (values.round() == values)).all()):
                prepared.zeros = converted(values, "uint8")
        return prepared

    def portable(self) -> "Quantized":
        """An equal operand whose codes lie as the constructor takes them."""
        return self.with_codes(_checkpoints.shuffled(self.codes, _PLACES), "") if self.layout else self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.portable())

    def in_order(self) -> "Quantized":
        if self.order is None:
            return self
        places = self.order.argsort()
        codes, groups = (
            _checkpoints.columns_of(self.portable().codes, places, self.format in PACKED),
            places // self.block[-1],
        )
        zeros = None if self.zeros is None else self.zeros[..., groups]
        return Quantized(codes, self.scales[..., groups], zeros, block=(*self.block[:-1], 1), format=self.format)

    @classmethod
    def _read(cls, weight: _checkpoints.Weight) -> "Quantized":
        read = cls(weight.codes, weight.scales, weight.zeros, block=weight.block, format=weight.format)
        read.order = weight.order
        return read

    @classmethod
    def from_gptq(
        cls,
        qweight: Any,
        scales: Any,
        qzeros: Any,
        g_idx: Any = None,
        *,
        checkpoint_format: str = "gptq",
        group_size: int | None = None,
    ) -> "Quantized":
        """A (out, in) weight of 4 or 8 bits. The keywords are those of the checkpoint's `quantization_config`."""
        return cls._read(_checkpoints.gptq(qweight, scales, qzeros, g_idx, checkpoint_format, group_size))

    @classmethod
    def from_awq(cls, qweight: Any, scales: Any, qzeros: Any, *, group_size: int | None = None) -> "Quantized":
        """A (out, in) weight of 4 bits, in AWQ's GEMM layout."""
        return cls._read(_checkpoints.awq(qweight, scales, qzeros, group_size))

    @classmethod
    def from_compressed_tensors(
        cls,
        weight_packed: Any = None,
        weight_scale: Any = None,
        weight_zero_point: Any = None,
        *,
        weight: Any = None,
        weight_shape: Any = None,
        weight_g_idx: Any = None,
        weight_global_scale: Any = None,
        num_bits: int | None = None,
        group_size: int | None = None,
    ) -> "Quantized":
        """A (out, in) weight: packed integers of 4 or 8 bits, NVFP4 or MXFP4, or an i8 or FP8 `weight`."""
        tensors = _checkpoints.CompressedTensors(
            weight_packed, weight, weight_scale, weight_zero_point, weight_shape, weight_g_idx, weight_global_scale
        )
        return cls._read(tensors.read(num_bits, group_size))

    @classmethod
    def from_mxfp4(cls, blocks: Any, scales: Any) -> "Quantized":
        """A (..., out, in) weight, from the (..., out, in / 32, 16) bytes of its blocks."""
        return cls._read(_checkpoints.mxfp4(blocks, scales))
