"""All that the back end needs of PyTorch's private interfaces."""

import functools
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._inductor import config, inductor_prims, ir, lowering, select_algorithm
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from einfuse import _core

#: Gives its argument, which then lies in memory with strides in the order of the given ones.
STORE = inductor_prims.force_stride_order


def call_directly(operator: Any, function: Callable[..., list[torch.Tensor]]) -> None:
    """Inductor's Python code then calls `function` for the operator, since the dispatcher doubles a call's time."""

    @lowering.register_lowering(operator, type_promotion_kind=None)  # type: ignore[untyped-decorator]
    def _(*arguments: Any) -> list[Any]:
        results = ir.FallbackKernel.create(operator, *arguments)
        results[0].inputs[0].set_python_kernel_name("extern_kernels.einfuse")
        return [ir.TensorBox.create(result) for result in results]

    select_algorithm.extern_kernels.einfuse = function  # type: ignore[attr-defined]


def are_equal(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in every run. It adds no guard."""
    return bool(statically_known_true(a == b))


def have_one_shape(x: torch.Tensor, y: torch.Tensor) -> bool:
    return x.ndim == y.ndim and all(map(are_equal, x.shape, y.shape))


def plain_size(size: Any) -> Any:
    """An int, if the size is the same in every run."""
    return int(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_number else size


def depends_on_data(value: Any) -> bool:
    is_static = isinstance(value, torch.Tensor) and not value._has_symbolic_sizes_strides
    return not is_static and bool(free_unbacked_symbols(value))


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def may_write(node: fx.Node) -> bool:
    target: Any = node.target
    return isinstance(target, torch._ops.HigherOrderOperator) or (is_operator(target) and target._schema.is_mutable)


def is_never_written(traced: torch.Tensor) -> bool:
    """Anywhere in Dynamo's graph, through any view."""
    return not traced.is_inference() and traced._version == 0


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """All of an operator's arguments by name, defaults included."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | node.kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def rounds_every_step() -> bool:
    return bool(config.emulate_precision_casts)


def fake_mode_of(node: fx.Node) -> Any:
    return node.meta["val"].fake_mode


@functools.cache
def _fingerprint() -> bytes:
    """The library's estimates decide what is fused, so its binary counts too."""
    files = [*sorted(pathlib.Path(__file__).parent.glob("*.py")), _core.__file__]
    return bytes(get_hash_for_files(tuple(map(str, files)), _core.VERSION))


class _Pass(CustomGraphPass):
    def __init__(self, ours: Callable[[fx.Graph], None], users: Any) -> None:
        self.ours, self.users = ours, users

    def __call__(self, graph: fx.Graph) -> None:
        if self.users:
            self.users(graph)
        self.ours(graph)

    def uuid(self) -> Any:
        if not self.users:
            return _fingerprint()
        theirs = self.users.uuid() if isinstance(self.users, CustomGraphPass) else None
        return theirs and (_fingerprint(), theirs)


def inductor_with(
    graph_pass: Callable[[fx.Graph], None], mode: str | None, options: Mapping[str, Any] | None, uses_caches: bool
) -> Callable[..., Any]:
    """The pass sees each forward and backward graph after any pass of the user's, and before Inductor's own."""
    compiler: Any = torch._TorchCompileInductorWrapper(mode, options, None)  # type: ignore[no-untyped-call]
    hook = "post_grad_custom_pre_pass"
    compiler.config[hook] = _Pass(graph_pass, compiler.config.get(hook, getattr(config, hook)))
    if not uses_caches:
        compiler.config |= {"fx_graph_cache": False, "fx_graph_remote_cache": False}
    return compiler  # type: ignore[no-any-return]
