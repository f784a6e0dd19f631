"""Brings the tensors of quantised checkpoints into the layout of `Quantized`: (out, in), with the codes along `in`."""

from typing import Any, NamedTuple

from einfuse import _errors
from einfuse._arrays import as_bytes, converted, is_array, namespace_of, place_of, row_major, type_name

#: For each of 8 neighbouring columns, the half byte of AWQ's word that holds it.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


class Weight(NamedTuple):
    format: str
    codes: Any
    scales: Any
    zeros: Any
    block: tuple[int, ...]
    #: If it is not None, the column that each column of the codes stands for.
    order: Any = None


def _unpacked(packed: Any) -> Any:
    """A byte for each half byte."""
    halves = namespace_of(packed).stack([packed & 15, packed >> 4], -1)
    return halves.reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def _packed(codes: Any) -> Any:
    return row_major(codes[..., 0::2] | codes[..., 1::2] << 4)


def _fields(words: Any, bits: int) -> Any:
    """A byte for each field of the words, the lowest first."""
    return _unpacked(as_bytes(words)) if bits == 4 else as_bytes(words)


def shuffled(codes: Any, places: list[int]) -> Any:
    """Reorders each run of so many 4-bit codes."""
    runs = _unpacked(codes).reshape(*codes.shape[:-1], 2 * codes.shape[-1] // len(places), len(places))
    return _packed(runs[..., places]).reshape(codes.shape)


def columns_of(codes: Any, columns: Any, are_packed: bool) -> Any:
    return _packed(_unpacked(codes)[..., columns]) if are_packed else row_major(codes[..., columns])


class _Reader:
    """Checks one checkpoint's tensors. Its name begins each message."""

    def __init__(self, name: str) -> None:
        self.name = f"Quantized.from_{name}"

    def fail(self, message: str) -> _errors.ValueError:
        return _errors.ValueError(f"{self.name}: {message}")

    def check(self, name: str, tensor: Any, types: str, dimensions: str) -> None:
        """`types` and `dimensions` are as a message gives them. An empty text allows any."""
        if not is_array(tensor):
            raise _errors.TypeError(f"{self.name}: {name} must be an array, not {type(tensor).__name__}")
        if types and type_name(tensor) not in types.split(" or "):
            raise _errors.TypeError(f"{self.name}: {name} is {tensor.dtype}; it must be {types}")
        if dimensions and len(tensor.shape) != len(dimensions.split(",")):
            raise self.fail(f"{name} has the shape {tuple(tensor.shape)}, but must be ({dimensions})")

    def check_shape(self, name: str, tensor: Any, shape: tuple[int, ...], reason: str) -> None:
        if tuple(tensor.shape) != shape:
            raise self.fail(f"{name} has the shape {tuple(tensor.shape)}, but must have {shape}: {reason}")

    def block_length(self, name: str, extent: int, count: int, given: int | None) -> int:
        """Of the `count` blocks that the tensor of that name has along so many codes. The last may be partial."""
        if given is not None:
            length = extent if given == -1 else given
            if length < 1 or -(-extent // length) != count:
                raise self.fail(f"{name} has {count} groups, which {extent} codes in groups of {given} do not give")
            return length
        if count == 1:
            return max(extent, 1)
        # The blocks are all whole, or their length is a power of two.
        lengths = {1 << power for power in range(extent.bit_length()) if -(-extent // (1 << power)) == count}
        if 0 < count <= extent and extent % count == 0:
            lengths.add(extent // count)
        if len(lengths) != 1:
            could_be = f"could be of {' or '.join(map(str, sorted(lengths)))}" if lengths else "are of no usual length"
            raise self.fail(f"the {count} groups that {name} has for {extent} codes {could_be}; give group_size")
        return lengths.pop()

    def grouped(self, weight: Weight, name: str, groups: Any) -> Weight:
        """Where `groups` has the group of each column, sorts the columns by it."""
        are_packed, count = weight.format in ("u4", "i4"), weight.scales.shape[-1]
        columns = weight.codes.shape[-1] * (2 if are_packed else 1)
        self.check(name, groups, "int32 or int64", "in")
        self.check_shape(name, groups, (columns,), "it has the group of each input feature")
        if bool(((groups < 0) | (groups >= count)).any()):
            raise self.fail(f"{name} must be from 0 to {count - 1}, since the scales have {count} groups")
        namespace, length = namespace_of(groups), max(int((groups == 0).sum()), 1)
        regular = namespace.arange(columns, **place_of(groups)) // length
        weight = weight._replace(block=(1, length))
        if -(-columns // length) == count and bool((groups == regular).all()):
            return weight
        order = groups.argsort()
        if -(-columns // length) == count and bool((groups[order] == regular).all()):
            return weight._replace(codes=columns_of(weight.codes, order, are_packed), order=order)
        zeros = None if weight.zeros is None else weight.zeros[:, groups]
        return weight._replace(scales=weight.scales[:, groups], zeros=zeros, block=(1, 1))


def gptq(qweight: Any, scales: Any, qzeros: Any, g_idx: Any, checkpoint_format: str, group_size: int | None) -> Weight:
    reader = _Reader("gptq")
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise reader.fail(f"checkpoint_format is {checkpoint_format!r}; it must be 'gptq' or 'gptq_v2'")
    reader.check("qweight", qweight, "int32", "in / 8, out")
    reader.check("scales", scales, "", "groups, out")
    reader.check("qzeros", qzeros, "int32", "groups, out / 8")
    (words, out), groups = qweight.shape, scales.shape[0]
    reader.check_shape("scales", scales, (groups, out), "it has a column for each of qweight's")
    bits = 8 if qzeros.shape[1] == -(-out // 4) != -(-out // 8) else 4
    reason = "it packs a zero point for each scale, 8 of 4 bits or 4 of 8 bits to a word"
    reader.check_shape("qzeros", qzeros, (groups, -(-out * bits // 32)), reason)
    zeros = _fields(qzeros, bits)[:, :out]
    if checkpoint_format == "gptq":
        zeros = (zeros + 1) & (2**bits - 1)
    weight = Weight(f"u{bits}", as_bytes(qweight.T), row_major(scales.T), row_major(zeros.T), ())
    if g_idx is not None and not (is_array(g_idx) and tuple(g_idx.shape) == (0,)):
        return reader.grouped(weight, "g_idx", g_idx)
    return weight._replace(block=(1, reader.block_length("scales", words * 32 // bits, groups, group_size)))


def awq(qweight: Any, scales: Any, qzeros: Any, group_size: int | None) -> Weight:
    reader = _Reader("awq")
    reader.check("qweight", qweight, "int32", "in, out / 8")
    reader.check("scales", scales, "", "groups, out")
    reader.check("qzeros", qzeros, "int32", "groups, out / 8")
    (features, words), groups = qweight.shape, scales.shape[0]
    reader.check_shape("scales", scales, (groups, 8 * words), "it has 8 columns for each of qweight's")
    reader.check_shape("qzeros", qzeros, (groups, words), "it packs a zero point for each scale, 8 to a word")
    reader.check_shape("qweight", qweight, (features + features % 2, words), "two input features share a byte")

    def by_output(packed: Any) -> Any:
        rows = len(packed)
        return _fields(packed, 4).reshape(rows, words, 8)[..., _AWQ_PLACES].reshape(rows, 8 * words).T

    block = (1, reader.block_length("scales", features, groups, group_size))
    return Weight("u4", _packed(by_output(qweight)), row_major(scales.T), row_major(by_output(qzeros)), block)


def mxfp4(blocks: Any, scales: Any) -> Weight:
    reader = _Reader("mxfp4")
    reader.check("blocks", blocks, "uint8", "")
    reader.check("scales", scales, "uint8 or float8_e8m0fnu", "")
    shape = tuple(blocks.shape)
    if len(shape) < 2 or shape[-1] != 16:
        raise reader.fail(f"blocks has the shape {shape}, but must be (..., in / 32, 16)")
    reader.check_shape("scales", scales, shape[:-1], "it has one for each block")
    return Weight("e2m1", blocks.reshape(*shape[:-2], 16 * shape[-2]), scales, None, (*[1] * (len(shape) - 2), 32))


class CompressedTensors(NamedTuple):
    packed: Any
    weight: Any
    scale: Any
    zero_point: Any
    shape: Any
    g_idx: Any
    global_scale: Any

    def read(self, bits: int | None, group_size: int | None) -> Weight:
        reader = _Reader("compressed_tensors")
        if (self.packed is None) == (self.weight is None):
            raise reader.fail("give either weight_packed or weight")
        reader.check("weight_scale", self.scale, "", "")
        weight = self._plain(reader) if self.packed is None else self._in_words(reader, bits)
        out, features = len(weight.codes), weight.codes.shape[1] * (2 if weight.format in ("u4", "i4", "e2m1") else 1)
        rows, groups = weight.scales.shape
        if rows not in (1, out) and self.packed is not None:
            reader.check_shape("weight_scale", self.scale, (out, groups), "it has a row for each of weight_packed's")
        if self.global_scale is not None:
            reader.check("weight_global_scale", self.global_scale, "float32", "")
            reader.check_shape("weight_global_scale", self.global_scale.reshape(-1), (1,), "it is one number")
            weight = weight._replace(scales=converted(weight.scales, "float32") / self.global_scale.reshape(1, 1))
        # The package fills it with -1 where the columns keep their order.
        if self.g_idx is not None and not bool((self.g_idx == -1).all()):
            return reader.grouped(weight, "weight_g_idx", self.g_idx)
        width = reader.block_length("weight_scale", features, groups, weight.block[1] if weight.block else group_size)
        is_square = 1 < rows < out and (groups > 1 or group_size is not None) and -(-out // width) == rows
        return weight._replace(
            block=(width if is_square else reader.block_length("weight_scale", out, rows, None), width)
        )

    def _scales(self, reader: _Reader) -> Any:
        if tuple(self.scale.shape) in ((), (1,)):
            return self.scale.reshape(1, 1)
        reader.check("weight_scale", self.scale, "", "out, groups")
        return self.scale

    def _plain_zeros(self, reader: _Reader) -> Any:
        reader.check("weight_zero_point", self.zero_point, "", "")
        reader.check_shape("weight_zero_point", self.zero_point, tuple(self.scale.shape), "it has one for each scale")
        return self.zero_point.reshape(self._scales(reader).shape)

    def _plain(self, reader: _Reader) -> Weight:
        reader.check("weight", self.weight, "int8 or float8_e4m3fn or float8_e5m2", "out, in")
        format = {"int8": "i8", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}[type_name(self.weight)]
        zeros = None if self.zero_point is None else self._plain_zeros(reader)
        return Weight(format, self.weight, self._scales(reader), zeros, ())

    def _in_words(self, reader: _Reader, bits: int | None) -> Weight:
        """The package stores each signed number plus half its range."""
        reader.check("weight_packed", self.packed, "int32 or uint8", "out, in / 8")
        scales, (out, words) = self._scales(reader), self.packed.shape
        if type_name(self.packed) == "uint8":
            length = 32 if type_name(scales) in ("uint8", "float8_e8m0fnu") else 16
            if -(-2 * words // length) != scales.shape[1]:
                reason = f"it has {length} codes of 4 bits for each scale"
                reader.check_shape("weight_packed", self.packed, (out, scales.shape[1] * length // 2), reason)
            return Weight("e2m1", self.packed, scales, None, (1, length))
        if bits not in (None, 4, 8):
            raise reader.fail(f"num_bits is {bits}; it must be 4 or 8")
        shape = None if self.shape is None else [int(extent) for extent in self.shape]
        bits = bits or (8 if shape and -(-shape[-1] // 4) == words != -(-shape[-1] // 8) else 4)
        features = shape[-1] if shape else words * 32 // bits
        if shape:
            reason = f"weight_shape is {tuple(shape)}, and a word holds {32 // bits} codes"
            reader.check_shape("weight_packed", self.packed, (*shape[:-1], -(-features * bits // 32)), reason)
        if features * bits % 8:
            raise reader.fail(f"weight_shape is {tuple(shape or ())}, but two input features must share a byte")
        codes = as_bytes(self.packed)[:, : features * bits // 8]
        if self.zero_point is None:
            signed = codes ^ (0x88 if bits == 4 else 0x80)
            return Weight(f"i{bits}", signed if bits == 4 else signed.view(namespace_of(codes).int8), scales, None, ())
        reader.check("weight_zero_point", self.zero_point, "int32 or int8", "")
        if type_name(self.zero_point) == "int8":
            zeros = converted(converted(self._plain_zeros(reader), "int32") + 2 ** (bits - 1), "uint8")
        else:
            reason = f"it packs one for each scale, {32 // bits} rows to a word"
            reader.check_shape("weight_zero_point", self.zero_point, (-(-out * bits // 32), scales.shape[1]), reason)
            zeros = row_major(_fields(self.zero_point.T, bits).T[:out])
        return Weight(f"u{bits}", codes, scales, zeros, ())
