"""Chooses a cut for each product of a graph, and is the back end's entry point."""

import concurrent.futures
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from einfuse import _core, _errors
from einfuse.torch._compiler import table
from einfuse.torch._compiler.cut import Cut, device_of
from einfuse.torch._compiler.inductor import are_equal, inductor_with
from einfuse.torch._compiler.layouts import RefusedError
from einfuse.torch._compiler.prices import Sketch, bare_seconds, gain_of
from einfuse.torch._compiler.region import MOST_SLICES, Region, operands_of
from einfuse.torch._compiler.report import OPEN_REPORTS, Finding
from einfuse.torch._compiler.rewrite import rewrite

_NO_GAIN = "the cost model expects no gain"


class _Choice(NamedTuple):
    region: Region
    cut: Cut | None = None
    gain: float = 0
    #: Why each member would not do as the last one, where that is not its price.
    refusals: Mapping[fx.Node, str] = {}


def _best_cut(products: Sequence[fx.Node]) -> _Choice:
    region, bare, refusals = Region(products), sum(map(bare_seconds, products)), {}
    best, members = _Choice(region, refusals=refusals), list(region.members)
    for count, last in enumerate(members, 1):
        if count <= max(1, *map(members.index, products)) or table.is_view(last):
            continue
        try:
            cut = Cut(region, count)
            if (gain := gain_of(cut, bare)) > best.gain:
                best = best._replace(cut=cut, gain=gain)
        except (RefusedError, _errors.ValueError, _errors.TypeError) as refusal:
            refusals[last] = str(refusal).partition("\n")[0]
    return best


def _are_alike(a: fx.Node, b: fx.Node) -> bool:
    x, y = a.meta["val"], b.meta["val"]
    is_same_kind = (x.dtype, x.device, x.ndim) == (y.dtype, y.device, y.ndim)
    return is_same_kind and all(map(are_equal, (*x.shape, *x.stride()), (*y.shape, *y.stride())))


def _are_same(a: fx.Node, b: fx.Node) -> bool:
    """Each layer makes its own views and casts of a shared input."""
    if a is b or a.target != b.target or not (table.is_view(a) or a.target in table.COPIES):
        return a is b
    return (a.args[1:], a.kwargs) == (b.args[1:], b.kwargs) and _are_same(table.source_of(a), table.source_of(b))


def _choose(product: fx.Node, later: Sequence[fx.Node]) -> _Choice:
    """Alone, or together with later products of the same left operand."""
    alone, (left, right) = _best_cut([product]), operands_of(product)
    siblings = [one for one in later if _are_same(left, operands_of(one)[0]) and _are_alike(right, operands_of(one)[1])]
    if not (siblings := siblings[: MOST_SLICES - 1]):
        return alone
    try:
        together, others = _best_cut([product, *siblings]), [_best_cut([sibling]) for sibling in siblings]
    except RefusedError:
        return alone
    # Where the products meet, only one of them alone can have the steps after that.
    gains = [alone.gain, *(other.gain for other in others)]
    meet = any(alone.region.members.keys() & other.region.members.keys() for other in others)
    return together if together.gain > (max(gains) if meet else sum(gains)) else alone


def _name_of(node: fx.Node) -> str:
    return str(getattr(getattr(node.target, "overloadpacket", node.target), "__name__", node.name))


def _bare_finding(products: Sequence[fx.Node], **fields: Any) -> Finding:
    stack = products[0].meta.get("nn_module_stack") or products[0].meta.get("fwd_nn_module_stack") or {"": ("",)}
    return Finding(tuple(product.name for product in products), list(stack.values())[-1][0], **fields)


def _finding_of(choice: _Choice) -> Finding:
    region, cut = choice.region, choice.cut
    taken = cut.members if cut else region.products
    readers = dict.fromkeys(reader for node in taken for reader in table.readers_of(node) if reader not in taken)
    reasons = []
    for reader in readers:
        way = [reader, *(one for one in region.refusals if table.is_view(one) and reader in table.readers_of(one))]
        reason = next(filter(None, map((region.refusals | dict(choice.refusals)).get, reversed(way))), None)
        if reader.op != "output":
            fallback = _NO_GAIN if reader in region.members else "it comes too long after the product"
            reasons.append(f"{reader.name}: {reason or fallback}")
    if not cut:
        return _bare_finding(region.products, reasons=tuple(reasons or ["no step follows it"]))
    is_step = [not (table.is_view(one) or one in region.products or one.target is operator.getitem) for one in taken]
    steps = tuple(_name_of(one) for one, counts in zip(taken, is_step, strict=True) if counts)
    return _bare_finding(region.products, spec=cut.spec, epilogue=cut.epilogue, steps=steps, reasons=tuple(reasons))


_COMPILER = concurrent.futures.ThreadPoolExecutor(1, "einfuse-compiler")


def compile_meanwhile(gpu: str, sketches: Sequence[Sketch]) -> concurrent.futures.Future[int]:
    """While Inductor compiles its own kernels. A call whose kernel is missing compiles it, and reports any error."""
    precompiler = _core.Precompiler(gpu)
    for sketch in dict.fromkeys(sketches):
        precompiler.add(sketch.job())
    return _COMPILER.submit(precompiler.compile, None)


def fuse_products(graph: fx.Graph) -> None:
    waiting = [node for node in graph.nodes if node.target in table.PRODUCTS]
    sketches: dict[torch.device, list[Sketch]] = {}
    while waiting:
        product = waiting.pop(0)
        try:
            if (device := device_of(product)).type not in ("cpu", "cuda"):
                raise RefusedError(f"it runs on {device}")
            choice = _choose(product, waiting)
            finding = _finding_of(choice)
            if choice.cut:
                sketch = Sketch.of(choice.cut)
                rewrite(choice.cut)
                sketches.setdefault(device, []).append(sketch)
                waiting = [*filter(set(waiting).__contains__, graph.nodes)]
        except Exception as error:  # Inductor can compile whatever stays.
            reason = str(error) if isinstance(error, RefusedError) else f"{type(error).__name__}: {error}"
            finding = _bare_finding([product], reasons=(reason,))
        for report in list(OPEN_REPORTS.values()):
            report.append(finding)
    for device, own in sketches.items():
        if device.type == "cuda":
            compile_meanwhile(str(device), own)


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="einfuse")` calls. A cached graph would tell an open report nothing."""
    compiled: Callable[..., Any] = inductor_with(fuse_products, mode, options, not OPEN_REPORTS)(module, inputs)
    return compiled
