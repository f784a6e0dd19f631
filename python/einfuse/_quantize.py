"""Rounds an array to the nearest codes of a format."""

import string
from collections.abc import Sequence
from typing import Any

from einfuse import _errors
from einfuse._arrays import is_array, is_tensor, padded, type_name
from einfuse._calls import einsum
from einfuse._quantized import PACKED, UNSIGNED, Quantized, block_of, blocks_in, check_format

_LARGEST = {"u4": 15, "i4": 7, "u8": 255, "i8": 127, "e4m3": 448, "e5m2": 57344, "e2m1": 6}
#: The scales' type for each of the array's, its least positive number, and a factor that outweighs its rounding.
_SCALES = {"float16": ("f16", 2.0**-24, 1 + 2.0**-10), "bfloat16": ("bf16", 2.0**-126, 1 + 2.0**-7)}
_WIDE_SCALES = ("f32", 2.0**-126, 1)


def _e2m1_epilogue(over: str) -> str:
    """The scale is the least power of two that leaves no value beyond 6. A tie goes to the even code."""
    steps = "(a > 0.25) + (a >= 0.75) + (a > 1.25) + (a >= 1.75) + (a > 2.5) + (a >= 3.5) + (a > 5)"
    return f"""
        top = max(abs(acc), {over}); rough = clamp(round(log2(top) - 2.5), -126, 126)
        e = rough + (top > 6 * exp2(rough)); a = abs(acc) * exp2(-e)
        return u8({steps} + 8 * (acc < 0)), u8(where(top < inf, e + 127, 255))
    """


def _epilogue(format: str, source: str, over: str) -> str:
    """It gives a byte for each code, then the scales and any zeros. NaN or an infinity spoils its whole block."""
    if format == "e2m1":
        return _e2m1_epilogue(over)
    scale, least, margin = _WIDE_SCALES if format in ("e4m3", "e5m2") else _SCALES.get(source, _WIDE_SCALES)
    largest = _LARGEST[format]
    if format in UNSIGNED:
        text = f"low = minimum(min(acc, {over}), 0); exact = maximum(max(acc, {over}), 0) / {largest} - low / {largest}"
    else:
        text = f"exact = max(abs(acc), {over}) / {largest}"
    # A 16-bit scale that is rounded down would clip the block's largest values.
    raised = f"where({scale}(exact) < exact, maximum(exact * {margin}, exact + {least}), exact)"
    text += f"; s = {scale}(where(exact == 0, 1, {raised if margin > 1 else f'maximum(exact, {least})'}))"
    if format in UNSIGNED:
        return f"{text}; z = u8(-low / s); return u8(minimum(round(acc / s) + z, {largest})), s, z"
    return f"{text}; return {'i8' if format == 'i4' else format}(acc / s), s"


def quantize(array: Any, format: str, *, block: Sequence[int]) -> Quantized:
    """Rounds each value to the nearest code, with a scale for each block that clips nothing. It has no gradient.

    `format` is u4, i4, e2m1, u8, i8, e4m3 or e5m2. u4 and u8 get zero points, and e2m1 gets e8m0 scales.

        weight = ef.quantize(w, "u4", block=(1, 128))
    """
    check_format("quantize", format)
    if not is_array(array) or isinstance(array, Quantized) or "float" not in type_name(array):
        kind = array.dtype if is_array(array) and not isinstance(array, Quantized) else type(array).__name__
        raise _errors.TypeError(f"quantize: array must be a real floating array, not {kind}")
    shape = tuple(array.shape)
    block = block_of("quantize", block, shape)
    if format in PACKED and (not shape or shape[-1] % 2):
        raise _errors.ValueError(f"quantize: array has the shape {shape}, but {format} needs an even last dimension")

    # Each dimension becomes one of blocks, and one within them.
    counts, lengths = blocks_in(shape, block), [max(min(pair), 1) for pair in zip(block, shape, strict=True)]
    whole = [count * length for count, length in zip(counts, lengths, strict=True)]
    split = [extent for pair in zip(counts, lengths, strict=True) for extent in pair]
    blocks = padded(array.detach() if is_tensor(array) else array, whole).reshape(*split, 1)
    modes = string.ascii_letters[: blocks.ndim]
    over = ", ".join(modes[1:-1:2] + modes[-1])
    codes, *tables = einsum(f"{modes}->{modes}", blocks, epilogue=_epilogue(format, type_name(array), over))
    codes = codes.reshape(whole)[tuple(slice(extent) for extent in shape)]
    if format in PACKED:
        codes = einsum("...->...", codes, epilogue="i4(acc)" if format == "i4" else "u4(acc)")
    return Quantized(codes, *tables, block=block, format=format)
