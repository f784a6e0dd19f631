"""The backward pass of an einsum: the epilogue's derivative as another epilogue, then a product for each operand."""

import functools
import itertools
import string
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from einfuse import _errors
from einfuse.torch._einsum import EINSUM_SCHEMA, Analysis, Anatomy, Einsum, are_concrete, define_primitive


def product_type(operands: Sequence[Tensor]) -> torch.dtype:
    """The floating type in which the operands' gradients are multiplied."""
    types = [operand.dtype if operand.itemsize > 1 else torch.bfloat16 for operand in operands]
    return functools.reduce(torch.promote_types, types)


def _stand_in(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """For a tensor that is described but never read."""
    return like.new_empty_strided(shape, [0] * len(shape), dtype=dtype)


def _empty_gradient(einsum: Einsum, position: int) -> Tensor:
    """A product's operand gets its own layout, which saves autograd a copy for a transposed weight."""
    if position < len(einsum.operands) > 1:
        return torch.empty_like(einsum.operands[position])
    return torch.empty_like(einsum.tensors()[position], memory_format=torch.contiguous_format)


def _diagonal(gradient: Tensor, groups: Collection[Sequence[int]]) -> Tensor:
    """A view with one axis for each group of dimensions. The elements that it leaves out are set to zero."""
    view = gradient.as_strided(
        [gradient.shape[group[0]] for group in groups], [sum(map(gradient.stride, group)) for group in groups]
    )
    if view.numel() < gradient.numel():
        gradient.zero_()
    return view


def _placed(share: Tensor, axes: Sequence[int], shape: torch.Size) -> Tensor:
    """An input's gradient. `axes` has the share's axis along each dimension whose extent is not 1."""
    if list(axes) == list(range(share.ndim)):
        return share if share.shape == shape else share.view(shape)
    gradient = share.new_empty(shape)
    groups = [[dimension for dimension, own in enumerate(axes) if own == axis] for axis in range(share.ndim)]
    _diagonal(gradient.squeeze(), groups).copy_(share)
    return gradient


def _letters(modes: Sequence[int]) -> str:
    return "".join(string.ascii_letters[mode] for mode in modes)


class _Product:
    """One operand's gradient: that of `acc` times the other operands."""

    def __init__(self, einsum: Einsum, anatomy: Anatomy, position: int) -> None:
        operand, own = einsum.operands[position], anatomy.operands[position]
        others = [pair for i, pair in enumerate(zip(einsum.operands, anatomy.operands, strict=True)) if i != position]
        elsewhere = {mode for x, modes in others for mode, extent in zip(modes, x.shape, strict=True) if extent != 1}
        # A dimension of size 1 broadcasts, and those that share a mode are a diagonal.
        self._dimensions: dict[int, list[int]] = {}
        for dimension, mode in enumerate(own):
            if operand.shape[dimension] != 1:
                self._dimensions.setdefault(mode, []).append(dimension)
        # The gradient is constant along the modes that no other tensor has.
        self._varying = [mode for mode in self._dimensions if mode < anatomy.output_rank or mode in elsewhere]
        terms = [range(anatomy.output_rank), *(modes for _, modes in others)]
        self._spec = f"{','.join(map(_letters, terms))}->{_letters(self._varying)}"
        self._position, self._is_complex = position, product_type(einsum.operands).is_complex
        self._epilogue = "real(acc)" if self._is_complex and not operand.is_complex() else ""

    def run(self, einsum: Einsum, of_accumulator: Tensor) -> Tensor:
        others = list(einsum.operands)
        operand = others.pop(self._position)
        factors = [of_accumulator, *(map(Tensor.conj, others) if self._is_complex else others)]
        product = Einsum(self._spec, factors, self._epilogue, {}, einsum.settings)
        if len(self._varying) == operand.ndim and operand.is_contiguous():
            return product.run([operand.dtype])[0]

        gradient = _empty_gradient(einsum, self._position)
        target = _diagonal(gradient, self._dimensions.values())
        if len(self._varying) == target.ndim:
            product.run(out=target)
        else:
            (compact,) = product.run([operand.dtype])
            target.copy_(compact[tuple(slice(None) if mode in self._varying else None for mode in self._dimensions)])
        return gradient


class _Recipe:
    """What follows from an einsum's types and shapes, the gradients that are wanted and those that its results have."""

    def __init__(self, einsum: Einsum, analysis: Analysis, wanted: Sequence[bool], given: tuple[bool, ...]) -> None:
        count, names = len(einsum.operands), list(einsum.tensor_inputs())
        self._anatomy = anatomy = analysis.anatomy
        self._dtype = product_type(einsum.operands)
        self._wanted = list(itertools.compress(enumerate([""] * count + names), wanted))
        self._products = {position: _Product(einsum, anatomy, position) for position, name in self._wanted if not name}
        self._is_identity = anatomy.operands == [tuple(range(anatomy.output_rank))]
        extents = einsum.extents(anatomy)
        self._shape = [extents[mode] for mode in range(anatomy.output_rank)]

        wanted_names = tuple(name for _, name in self._wanted if name)
        self._derivative = derivative = analysis.derivative(bool(self._products), wanted_names, given)
        self._dtypes = [self._dtype] * derivative.has_accumulator_gradient
        self._dtypes += [einsum.inputs[name].dtype for name, _ in derivative.inputs]
        #: For each tensor, whether its values matter.
        self.reads = [derivative.needs_accumulator or bool(self._products.keys() - {i}) for i in range(count)]
        self.reads += [name in derivative.forward_inputs for name in names]

    def _through_epilogue(
        self, einsum: Einsum, upstream: Sequence[Tensor | None]
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """The gradients of `acc`, in the product's type, and of the inputs; except those that are zero."""
        derivative = self._derivative
        passed = derivative.accumulator_gradient_is_upstream
        of_accumulator = upstream[passed] if passed >= 0 else None
        if of_accumulator is not None and of_accumulator.dtype != self._dtype:
            of_accumulator = of_accumulator.to(self._dtype)
        if not derivative.epilogue:
            return of_accumulator, {}

        inputs = {name: einsum.inputs[name] for name in derivative.forward_inputs}
        inputs |= {name: gradient for name, gradient in zip(derivative.upstream_names, upstream, strict=True) if name}
        step = Einsum(einsum.spec, einsum.operands, derivative.epilogue, inputs, einsum.settings)
        if not derivative.needs_accumulator:
            step = step.over(_stand_in(einsum.operands[0], self._shape, self._dtype), self._anatomy)
        results = step.run(self._dtypes)
        if derivative.has_accumulator_gradient:
            of_accumulator = results.pop(0)

        of_inputs: dict[str, Tensor] = {}
        for (name, axes), result in zip(derivative.inputs, results, strict=True):
            share = _placed(result, axes, einsum.inputs[name].shape)
            # An input has a share for each way in which it is read, as in v[m] + v[n].
            of_inputs[name] = of_inputs[name].add_(share) if name in of_inputs else share
        return of_accumulator, of_inputs

    def run(self, einsum: Einsum, upstream: Sequence[Tensor | None]) -> list[Tensor]:
        of_accumulator, of_inputs = self._through_epilogue(einsum, upstream)
        gradients = []
        for position, name in self._wanted:
            if name in of_inputs:
                gradients.append(of_inputs[name])
            elif name or of_accumulator is None:
                gradients.append(_empty_gradient(einsum, position).zero_())
            elif self._is_identity and self._derivative.has_accumulator_gradient:
                gradients.append(of_accumulator.to(einsum.operands[0].dtype))
            else:
                gradients.append(self._products[position].run(einsum, of_accumulator))
        return gradients


def _recipe(einsum: Einsum, analysis: Analysis, wanted: Sequence[bool], given: Sequence[bool]) -> _Recipe:
    question = (*wanted, *given)
    if question not in analysis.recipes:
        analysis.recipes[question] = _Recipe(einsum, analysis, wanted, tuple(given))
    recipe: _Recipe = analysis.recipes[question]
    return recipe


def _backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    return _recipe(einsum, einsum.analysis(), wanted, [x is not None for x in upstream]).run(einsum, upstream)


def _fake_backward(upstream: Sequence[Tensor | None], wanted: Sequence[bool], *flattened: Any) -> list[Tensor]:
    einsum = Einsum.unflattened(*flattened)
    return [_empty_gradient(einsum, position) for position, flag in enumerate(wanted) if flag]


_BACKWARD = define_primitive(
    "_einsum_backward", f"(Tensor?[] upstream, bool[] wanted, {EINSUM_SCHEMA}) -> Tensor[]", _backward, _fake_backward
)


def spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """With None for each that is not wanted."""
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in wanted]


class Backward:
    """An einsum's backward pass, made during its forward pass. It holds no tensor.

    Tensors go through save_for_backward, so that checkpointing and offloading see them.
    """

    def __init__(self, einsum: Einsum) -> None:
        self.analysis = einsum.analysis()
        self._names = list(einsum.tensor_inputs())
        inputs = {**einsum.inputs, **dict.fromkeys(self._names)}
        self._bare = Einsum(einsum.spec, (), einsum.epilogue, inputs, einsum.settings)
        self.tensor_count = len(einsum.operands) + len(self._names)

    def to_save(self, einsum: Einsum, wanted: Sequence[bool]) -> list[Tensor]:
        """The tensors, with stand-ins for those that are not read: these may then be freed, or changed in place."""
        tensors = einsum.tensors()
        if not are_concrete(tensors):
            return tensors
        try:
            reads = _recipe(einsum, self.analysis, wanted, [True] * len(self.analysis.dtypes)).reads
        except _errors.ValueError:  # A missing derivative matters only if a backward pass asks for it.
            return tensors
        for position, x in enumerate(tensors):
            # An operand's gradient takes its layout.
            lends_layout = position < len(einsum.operands) and wanted[position] and not x.is_contiguous()
            if not (reads[position] or lends_layout or type(x) is torch.nn.Parameter):
                tensors[position] = _stand_in(x, x.shape, x.dtype)
        return tensors

    def run(
        self, tensors: Sequence[Tensor], upstream: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The wanted gradients of the tensors, given those of the results."""
        given = [gradient is not None for gradient in upstream]
        if not (any(wanted) and any(given)):
            return [None] * len(wanted)
        spec, _, epilogue, inputs, settings = self._bare
        count = len(tensors) - len(self._names)
        inputs = {**inputs, **dict(zip(self._names, tensors[count:], strict=True))}
        einsum = Einsum(spec, tensors[:count], epilogue, inputs, settings)
        if are_concrete([*tensors, *upstream]):
            return spread(_recipe(einsum, self.analysis, wanted, given).run(einsum, upstream), wanted)
        return spread(_BACKWARD(list(upstream), list(wanted), *einsum.flattened()), wanted)
