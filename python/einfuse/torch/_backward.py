"""The backward pass of an einsum: the epilogue's derivative as another epilogue, then a product for each operand."""

import functools
import itertools
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse.torch._einsum import EINSUM_SCHEMA, Analysis, Anatomy, Einsum, are_concrete, define_primitive


def product_type(operands: Sequence[Tensor]) -> torch.dtype:
    """The floating type in which the operands' gradients are multiplied."""
    types = (operand.dtype if operand.itemsize > 1 else torch.bfloat16 for operand in operands)
    return functools.reduce(torch.promote_types, types)


def _shaped_like(gradient: Tensor, permutation: Sequence[int], tensor: Tensor) -> Tensor:
    if gradient.shape == tensor.shape and list(permutation) == sorted(permutation):
        return gradient
    return gradient.permute(permutation).reshape(tensor.shape).contiguous()


def _through_epilogue(
    einsum: Einsum, analysis: Analysis, upstream: Sequence[Tensor | None], wanted: Sequence[bool]
) -> tuple[Tensor | None, dict[str, Tensor]]:
    """The gradients of `acc`, in the product's type, and of the inputs; except those that are zero."""
    count, dtype = len(einsum.operands), product_type(einsum.operands)
    names = tuple(itertools.compress(einsum.tensor_inputs(), wanted[count:]))
    derivative = analysis.derivative(any(wanted[:count]), names, tuple(x is not None for x in upstream))
    passed = derivative.accumulator_gradient_is_upstream
    of_accumulator = upstream[passed] if passed >= 0 else None
    if of_accumulator is not None and of_accumulator.dtype != dtype:
        of_accumulator = of_accumulator.to(dtype)
    if not derivative.epilogue:
        return of_accumulator, {}

    if not derivative.needs_accumulator:
        extents, rank = einsum.extents(analysis.anatomy), analysis.anatomy.output_rank
        unread = einsum.operands[0].new_empty_strided([extents[mode] for mode in range(rank)], [0] * rank, dtype=dtype)
        einsum = einsum.over(unread, analysis.anatomy)
    inputs = {name: einsum.inputs[name] for name in derivative.forward_inputs}
    inputs |= {name: gradient for name, gradient in zip(derivative.upstream_names, upstream, strict=True) if name}
    computed = derivative.has_accumulator_gradient and passed < 0
    dtypes = [dtype] * computed + [einsum.inputs[name].dtype for name, _ in derivative.inputs]
    results = Einsum(einsum.spec, einsum.operands, derivative.epilogue, inputs, einsum.settings).run(dtypes)

    of_inputs = {
        name: _shaped_like(result, permutation, einsum.inputs[name])
        for (name, permutation), result in zip(derivative.inputs, results[computed:], strict=True)
    }
    return results[0] if computed else of_accumulator, of_inputs


def _squeezed(tensor: Tensor, modes: Sequence[int]) -> tuple[Tensor, str]:
    """Without its dimensions of size 1, which broadcast, and with a letter for each other one."""
    letters = [string.ascii_letters[mode] for mode, extent in zip(modes, tensor.shape, strict=True) if extent != 1]
    return tensor if len(letters) == len(modes) else tensor.squeeze(), "".join(letters)


def _empty_gradient(einsum: Einsum, position: int) -> Tensor:
    """A product's operand gets its own layout, which saves autograd a copy for a transposed weight."""
    if position < len(einsum.operands) > 1:
        return torch.empty_like(einsum.operands[position])
    return torch.empty_like(einsum.tensors()[position], memory_format=torch.contiguous_format)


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
            factors.append(_squeezed(operand.conj() if operand.is_complex() else operand, operand_modes))
    operands, terms = zip(*factors, strict=True)
    # The gradient is constant along the modes that no other tensor has.
    varying = "".join(mode for mode in modes if mode in "".join(terms))
    epilogue = "real(acc)" if of_accumulator.is_complex() and not gradient.is_complex() else ""
    product = Einsum(f"{','.join(terms)}->{varying}", operands, epilogue, {}, einsum.settings)
    if varying == modes:
        product.run(out=target)
    else:
        (compact,) = product.run([gradient.dtype])
        target.copy_(compact[tuple(slice(None) if mode in varying else None for mode in modes)])
    return gradient


def _gradients(einsum: Einsum, upstream: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor]:
    analysis = einsum.analysis()
    anatomy, count = analysis.anatomy, len(einsum.operands)
    of_accumulator, of_inputs = _through_epilogue(einsum, analysis, upstream, wanted)
    is_new = all(of_accumulator is not gradient for gradient in upstream)
    is_identity = anatomy.operands == [tuple(range(anatomy.output_rank))]
    names = list(einsum.tensor_inputs())

    def gradient_of(position: int) -> Tensor:
        if position >= count and names[position - count] in of_inputs:
            return of_inputs[names[position - count]]
        if position >= count or of_accumulator is None:
            return _empty_gradient(einsum, position).zero_()
        if is_identity and is_new:
            return of_accumulator.to(einsum.operands[0].dtype).contiguous()
        return _through_product(einsum, anatomy, position, of_accumulator)

    return [gradient_of(position) for position, flag in enumerate(wanted) if flag]


def _backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    return _gradients(Einsum.unflattened(*flattened), upstream, wanted)


def _fake_backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    return [_empty_gradient(einsum, position) for position, flag in enumerate(wanted) if flag]


define_primitive(
    "_einsum_backward", f"(Tensor?[] upstream, bool[] wanted, {EINSUM_SCHEMA}) -> Tensor[]", _backward, _fake_backward
)


def spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """With None for each that is not wanted."""
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in wanted]


def backward(einsum: Einsum, upstream: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor | None]:
    """The wanted gradients of `einsum.tensors()`, given those of its results."""
    if not any(wanted) or all(gradient is None for gradient in upstream):
        return [None] * len(wanted)
    if are_concrete([*einsum.tensors(), *upstream]):
        return spread(_gradients(einsum, upstream, wanted), wanted)
    return spread(torch.ops.einfuse._einsum_backward(list(upstream), list(wanted), *einsum.flattened()), wanted)
