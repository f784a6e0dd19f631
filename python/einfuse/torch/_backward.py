"""The backward pass of an einsum: the epilogue's derivative as another epilogue, then a product for each operand."""

import dataclasses
import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse._cache import Cache
from einfuse.torch._einsum import Anatomy, Einsum, call_without_data, define_primitive


class Derivative(NamedTuple):
    """The fields of the library's `Gradient`."""

    epilogue: str
    needs_accumulator: bool
    has_accumulator_gradient: bool
    accumulator_gradient_is_upstream: int
    forward_inputs: list[str]
    upstream_names: list[str]
    inputs: list[tuple[str, tuple[int, ...]]]


_derivatives: Cache[Derivative] = Cache()


def _derivative_of(einsum: Einsum, upstream: Sequence[Tensor | None], wanted: Sequence[bool]) -> Derivative:
    count = len(einsum.operands)
    names = tuple(name for name, flag in zip(einsum.tensor_inputs(), wanted[count:], strict=True) if flag)
    question = (any(wanted[:count]), names, tuple(gradient is not None for gradient in upstream))
    call = call_without_data(einsum.request())
    key = (call.key, question)
    return _derivatives.get(key) or _derivatives.add(key, Derivative(*call.derivative(*question)))


def product_type(operands: Sequence[Tensor]) -> torch.dtype:
    """The floating type in which the operands' gradients are multiplied."""
    types = (operand.dtype if operand.itemsize > 1 else torch.bfloat16 for operand in operands)
    return functools.reduce(torch.promote_types, types)


def _through_epilogue(
    einsum: Einsum, upstream: Sequence[Tensor | None], wanted: Sequence[bool]
) -> tuple[Tensor | None, dict[str, Tensor]]:
    """The gradients of `acc` and of the inputs, except those that are zero."""
    derivative, dtype = _derivative_of(einsum, upstream, wanted), product_type(einsum.operands)
    passed = derivative.accumulator_gradient_is_upstream
    of_accumulator = upstream[passed] if passed >= 0 else None
    if not derivative.epilogue:
        return of_accumulator, {}

    if not derivative.needs_accumulator:
        anatomy = einsum.anatomy()
        extents = einsum.extents(anatomy)
        unread = einsum.operands[0].new_empty((), dtype=dtype)
        einsum = einsum.over(unread.expand([extents[mode] for mode in range(anatomy.output_rank)]))
    inputs = {name: einsum.inputs[name] for name in derivative.forward_inputs}
    inputs |= {name: gradient for name, gradient in zip(derivative.upstream_names, upstream, strict=True) if name}
    computed = derivative.has_accumulator_gradient and passed < 0
    dtypes = [dtype] * computed + [einsum.inputs[name].dtype for name, _ in derivative.inputs]
    results = dataclasses.replace(einsum, epilogue=derivative.epilogue, inputs=inputs).run(out_dtype=dtypes)

    of_inputs = {
        name: result.permute(permutation).reshape(einsum.inputs[name].shape).contiguous()
        for (name, permutation), result in zip(derivative.inputs, results[computed:], strict=True)
    }
    return results[0] if computed else of_accumulator, of_inputs


def _squeezed(tensor: Tensor, modes: Sequence[int]) -> tuple[Tensor, str]:
    """Without its dimensions of size 1, which broadcast, and with a letter for each other one."""
    letters = [string.ascii_letters[mode] for mode, extent in zip(modes, tensor.shape, strict=True) if extent != 1]
    return tensor.squeeze(), "".join(letters)


def _empty_gradient(einsum: Einsum, position: int) -> Tensor:
    """A product's operand gets its own layout, which saves autograd a copy for a transposed weight."""
    own_layout = position < len(einsum.operands) > 1
    layout = torch.preserve_format if own_layout else torch.contiguous_format
    return torch.empty_like(einsum.tensors()[position], memory_format=layout)


def _through_product(einsum: Einsum, anatomy: Anatomy, position: int, of_accumulator: Tensor) -> Tensor:
    gradient = _empty_gradient(einsum, position)
    target, modes = _squeezed(gradient, anatomy.operands[position])
    if len(set(modes)) < len(modes):  # Only a diagonal takes part.
        gradient.zero_()
        distinct = "".join(dict.fromkeys(modes))
        target, modes = torch.einsum(f"{modes}->{distinct}", target), distinct

    factors = [_squeezed(of_accumulator, range(anatomy.output_rank))]
    for other, (operand, operand_modes) in enumerate(zip(einsum.operands, anatomy.operands, strict=True)):
        if other != position:
            factors.append(_squeezed(operand.conj(), operand_modes))
    operands, terms = zip(*factors, strict=True)
    # The gradient is constant along the modes that no other tensor has.
    varying = "".join(mode for mode in modes if mode in "".join(terms))
    epilogue = "real(acc)" if of_accumulator.is_complex() and not gradient.is_complex() else ""
    product = Einsum(f"{','.join(terms)}->{varying}", operands, epilogue, {}, einsum.settings)
    if varying == modes:
        product.run(out=target)
    else:
        (compact,) = product.run(out_dtype=gradient.dtype)
        target.copy_(compact[tuple(slice(None) if mode in varying else None for mode in modes)])
    return gradient


def _backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    anatomy, count = einsum.anatomy(), len(einsum.operands)
    of_accumulator, of_inputs = _through_epilogue(einsum, upstream, wanted)
    is_new = all(of_accumulator is not gradient for gradient in upstream)
    is_identity = anatomy.operands == [tuple(range(anatomy.output_rank))]
    names = list(einsum.tensor_inputs())
    if of_accumulator is not None:
        of_accumulator = of_accumulator.to(product_type(einsum.operands))

    def gradient_of(position: int) -> Tensor:
        if position >= count and names[position - count] in of_inputs:
            return of_inputs[names[position - count]]
        if position >= count or of_accumulator is None:
            return _empty_gradient(einsum, position).zero_()
        if is_identity and is_new:
            return of_accumulator.to(einsum.operands[0].dtype)
        return _through_product(einsum, anatomy, position, of_accumulator)

    return [gradient_of(position) for position, flag in enumerate(wanted) if flag]


def _fake_backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    return [_empty_gradient(einsum, position) for position, flag in enumerate(wanted) if flag]


define_primitive(
    "_einsum_backward", f"(Tensor?[] upstream, bool[] wanted, {Einsum.SCHEMA}) -> Tensor[]", _backward, _fake_backward
)


def spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """With None for each that is not wanted."""
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in wanted]


def backward(einsum: Einsum, upstream: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor | None]:
    """The wanted gradients of `einsum.tensors()`, given those of its results."""
    if not any(wanted) or all(gradient is None for gradient in upstream):
        return [None] * len(wanted)
    return spread(torch.ops.einfuse._einsum_backward(list(upstream), list(wanted), *einsum.flattened()), wanted)
