"""ATen's operators in the epilogue language, as Inductor's decompositions leave them."""

import operator
from typing import Any

import torch
from torch import fx

from einfuse.torch._compiler.inductor import arguments_of, is_operator

aten, prims = torch.ops.aten, torch.ops.prims


def _overloads(patterns: dict[str, str], *names: str) -> dict[Any, str]:
    return {getattr(getattr(aten, key), name): pattern for key, pattern in patterns.items() for name in names}


_SAME_NAME = "abs ceil cos erf exp exp2 expm1 floor log log1p log2 relu round rsqrt sigmoid sign sin sqrt tanh"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "{self} & {other}", "or": "{self} | {other}", "not": "~{self}"}

#: Patterns name the arguments as the schemas do. `alpha` scales `other`. These have floating results.
ARITHMETIC = {
    **_overloads({name: name + "({self})" for name in _SAME_NAME.split()}, "default"),
    **_overloads({"add": "{self} + {other}", "sub": "{self} - {other}"}, "Tensor", "Scalar"),
    **_overloads({"mul": "{self} * {other}", "div": "{self} / {other}"}, "Tensor", "Scalar"),
    **_overloads({"neg": "-{self}", "reciprocal": "1 / {self}"}, "default"),
    **_overloads({"minimum": "minimum({self}, {other})", "maximum": "maximum({self}, {other})"}, "default"),
    **_overloads({"clamp_min": "maximum({self}, {min})", "clamp_max": "minimum({self}, {max})"}, "default", "Tensor"),
    **_overloads({"pow": "pow({self}, {exponent})"}, "Tensor_Scalar", "Tensor_Tensor"),
    aten.where.self: "where({condition}, {self}, {other})",
}
#: These have boolean results.
TESTS = {
    **_overloads({name: f"{{self}} {sign} {{other}}" for name, sign in _COMPARISONS.items()}, "Tensor", "Scalar"),
    **_overloads({f"logical_{name}": pattern for name, pattern in _LOGIC.items()}, "default"),
    **_overloads({"bitwise_and": _LOGIC["and"], "bitwise_or": _LOGIC["or"]}, "Tensor"),
    aten.bitwise_not.default: _LOGIC["not"],
}
COPIES = {aten.clone.default, prims.convert_element_type.default}
POINTWISE = ARITHMETIC.keys() | TESTS.keys() | COPIES

REDUCTIONS = {
    **_overloads({"sum": "sum"}, "dim_IntList", "default"),
    **_overloads({"mean": "mean"}, "dim", "default"),
    **_overloads({"amax": "max", "amin": "min", "max": "max", "min": "min"}, "default"),
}
MOMENTS = {aten.var_mean.correction, aten.var.correction}

#: The names of the left and the right operand.
PRODUCTS = {
    aten.mm.default: ("self", "mat2"),
    aten.bmm.default: ("self", "mat2"),
    aten.addmm.default: ("mat1", "mat2"),
    aten.baddbmm.default: ("batch1", "batch2"),
}

#: It is neither added to nor stacked with other products.
GROUPED = aten._grouped_mm.default

RESHAPES = {
    *(aten.view.default, aten.reshape.default, aten._unsafe_view.default, aten.alias.default, aten.unsqueeze.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
}
SPLITS = {aten.split.Tensor, aten.split_with_sizes.default}
VIEWS = RESHAPES | SPLITS | {aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.select.int}

#: Inductor computes these within the kernel of whatever reads them.
_INLINED = {aten.cat.default, aten.full.default, aten.slice_scatter.default, aten.select_scatter.default}
_PICKS = {aten.gather.default}

CASTS = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}


def source_of(node: fx.Node) -> fx.Node:
    """Its first argument."""
    assert isinstance(node.args[0], fx.Node)
    return node.args[0]


def operands_of(product: fx.Node) -> list[fx.Node]:
    given = arguments_of(product)
    return [given[name] for name in PRODUCTS.get(product.target, ("self", "mat2"))]


def is_view(node: fx.Node) -> bool:
    return source_of(node).target in SPLITS if node.target is operator.getitem else node.target in VIEWS


def base_of(node: fx.Node) -> fx.Node:
    return base_of(source_of(node)) if is_view(node) else node


def joins_a_kernel(node: fx.Node) -> bool:
    """Whether Inductor writes a kernel for it, which can take in the pointwise work beside it."""
    target: Any = node.target
    if target in POINTWISE or target in REDUCTIONS or target in MOMENTS or target in _INLINED | _PICKS:
        return True
    return is_operator(target) and torch.Tag.pointwise in target.tags


def readers_of(node: fx.Node) -> list[fx.Node]:
    """Its users, looking through views."""
    return [reader for user in node.users for reader in (readers_of(user) if is_view(user) else [user])]


def only_picks(node: fx.Node) -> bool:
    """Whether it leads to nothing but a few chosen elements, which Inductor computes alone."""
    return node.target in _PICKS or (node.target in POINTWISE and all(map(only_picks, readers_of(node))))


def is_in_memory(node: fx.Node) -> bool:
    """Whether Inductor would store it in any case."""
    base = base_of(node)
    return not (joins_a_kernel(base) and all(map(joins_a_kernel, readers_of(base))))
