"""A linear layer with a quantised weight, and the call that puts it in the place of a model's own."""

import collections
import copy
import fnmatch
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from einfuse import _errors
from einfuse._quantize import quantize
from einfuse._quantized import PACKED, Quantized, check_format
from einfuse.torch._calls import linear

_PARTS = ("codes", "scales", "zeros", "order")
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _usual_block(format: str, in_features: int) -> tuple[int, int]:
    if format in ("e4m3", "e5m2"):
        return 128, 128
    return 1, {"u4": 128, "i4": 128, "e2m1": 32}.get(format, max(in_features, 1))


class QuantizedLinear(nn.Linear):
    """`nn.Linear` with a frozen, quantised weight. Its state dict has `codes`, `scales`, and any `zeros` and `bias`.

    A change of the module's type leaves the weight as it is.
    """

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    order: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        format: str = "u4",
        block: Sequence[int] | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """Its weight and bias are zero, until a state dict is loaded."""
        check_format("QuantizedLinear", format)
        blank = torch.empty(out_features, in_features, device="meta", dtype=dtype)
        weight = quantize(blank, format, block=block or _usual_block(format, in_features))
        for name in _PARTS:
            if (part := getattr(weight, name)) is not None:
                setattr(weight, name, torch.zeros(part.shape, dtype=part.dtype, device=device))
        self._take(weight, nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None)

    @classmethod
    def from_quantized(cls, weight: Quantized, bias: Tensor | None = None) -> "QuantizedLinear":
        """From a (out, in) weight, such as one that a checkpoint's reader gives."""
        if not (isinstance(weight, Quantized) and isinstance(weight.codes, Tensor) and len(weight.shape) == 2):
            raise _errors.TypeError(f"QuantizedLinear: weight must be a Quantized matrix of tensors, not {weight!r}")
        if bias is not None and bias.shape != weight.shape[:1]:
            shapes = f"the shape {tuple(bias.shape)}, but must have {weight.shape[:1]}"
            raise _errors.ValueError(f"QuantizedLinear: bias has {shapes}")
        layer = cls.__new__(cls)
        layer._take(weight, bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(bias))
        layer._prepare()
        return layer

    def _take(self, weight: Quantized, bias: nn.Parameter | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.format, self.block, self.layout = weight.format, weight.block, weight.layout
        for name in _PARTS:
            self.register_buffer(name, getattr(weight, name))
        self.register_parameter("bias", bias)

    def _prepare(self) -> None:
        if not self.codes.is_meta:
            weight = self.weight.prepare()
            self.codes, self.scales, self.zeros, self.layout = weight.codes, weight.scales, weight.zeros, weight.layout

    @property
    def weight(self) -> Quantized:  # type: ignore[override]
        """An operand for any of einfuse's calls."""
        weight, parts = Quantized.__new__(Quantized), self._buffers
        weight.codes, weight.scales, weight.zeros, weight.order = (parts[name] for name in _PARTS)
        weight.format, weight.block, weight.layout = self.format, self.block, self.layout
        return weight

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = linear(input, self.weight, self.bias)
        return result

    def reset_parameters(self) -> None:
        """Nothing is drawn at random."""

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}, block={self.block}"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has portable codes too."""
        buffers = self._buffers | {"codes": self.weight.portable().codes}
        return {**super().__getstate__(), "_buffers": buffers, "layout": ""}  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuantizedLinear":
        copied = type(self).__new__(type(self))
        memo[id(self)] = copied
        copied.__dict__.update(copy.deepcopy(super().__getstate__(), memo))  # type: ignore[no-untyped-call]
        return copied

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        """Floating codes and scales move as integers, which no change of type touches."""
        types = {name: x.dtype for name, x in self._buffers.items() if x is not None and x.is_floating_point()}
        for name, dtype in types.items():
            self._buffers[name] = getattr(self, name).view(_INTEGERS[dtype.itemsize])
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            for name, dtype in types.items():
                self._buffers[name] = getattr(self, name).view(dtype)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)  # type: ignore[no-untyped-call]
        destination[f"{prefix}codes"] = self.weight.portable().codes.contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The scales and zeros keep the types that they were saved in, since a conversion could change the weight."""
        codes, errors = state_dict.get(f"{prefix}codes"), rest[-1]
        if isinstance(codes, Tensor):
            if codes.dtype != self.codes.dtype:
                errors.append(f"{prefix}codes is {codes.dtype}, but {self.format} codes lie in {self.codes.dtype}")
                return
            shapes = {"scales": self.scales.shape, "zeros": self.scales.shape, "order": (self.in_features,)}
            for name, shape in shapes.items():
                saved, own = state_dict.get(prefix + name), self._buffers[name]
                if isinstance(saved, Tensor) and saved.shape == shape and (own is None or own.dtype != saved.dtype):
                    self._buffers[name] = torch.empty(shape, dtype=saved.dtype, device=self.codes.device)
        self.codes, self.layout = self.weight.portable().codes, ""
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._prepare()


def quantize_layers(
    model: nn.Module, format: str = "u4", *, block: Sequence[int] | None = None, skip: Iterable[str] = ()
) -> list[str]:
    """Replaces the model's `nn.Linear` layers by `QuantizedLinear` ones, and returns their names.

    It leaves those whose names match a pattern in `skip`, such as "*.gate", and those that could not work as before:
    subclasses, layers with hooks or a shared weight, those of `nn.TransformerEncoderLayer`, and for 4 bits those with
    an odd count of inputs.
    """
    check_format("quantize_layers", format)
    if isinstance(model, nn.Linear):
        raise _errors.TypeError("quantize_layers: a lone layer cannot be replaced; use QuantizedLinear.from_quantized")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    owners = collections.Counter(id(x) for module in model.modules() for x in module.parameters(recurse=False))
    places: dict[nn.Linear, list[tuple[str, nn.Module, str]]] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        if type(layer) is nn.Linear:
            parent, _, child = name.rpartition(".")
            places.setdefault(layer, []).append((name, model.get_submodule(parent), child))

    replaced = []
    while places:
        own = places.pop(layer := next(iter(places)))
        has_hooks = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
        is_read_by_parent = any(isinstance(parent, nn.TransformerEncoderLayer) for _, parent, _ in own)
        is_skipped = any(fnmatch.fnmatchcase(name, pattern) for name, _, _ in own for pattern in patterns)
        is_odd = format in PACKED and layer.in_features % 2
        if has_hooks or is_read_by_parent or is_skipped or is_odd or owners[id(layer.weight)] > 1:
            continue
        weight = quantize(layer.weight, format, block=block or _usual_block(format, layer.in_features))
        quantized = QuantizedLinear.from_quantized(weight, layer.bias).train(layer.training)
        for name, parent, child in own:
            setattr(parent, child, quantized)
            replaced.append(name)
    return replaced
