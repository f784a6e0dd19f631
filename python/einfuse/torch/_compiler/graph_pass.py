"""Chooses a cut for each product of a graph, and is the back end's entry point."""

import concurrent.futures
import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import fx

from einfuse import _core, _errors
from einfuse.torch._compiler import table
from einfuse.torch._compiler.bags import sum_bags
from einfuse.torch._compiler.cut import Cut, device_of
from einfuse.torch._compiler.inductor import are_equal, have_one_shape, inductor_with
from einfuse.torch._compiler.layouts import RefusedError
from einfuse.torch._compiler.loss import fuse_loss, way_to
from einfuse.torch._compiler.patches import multiply_patches
from einfuse.torch._compiler.prices import Sketch, bare_seconds, gain_of, scaling_seconds
from einfuse.torch._compiler.region import MOST_SLICES, Region
from einfuse.torch._compiler.report import OPEN_REPORTS, Finding, announce
from einfuse.torch._compiler.rewrite import rewrite
from einfuse.torch._compiler.scales import Move, move_of_a_number, move_of_a_row_scale
from einfuse.torch._compiler.sines import store_tables
from einfuse.torch._compiler.sums import Sum, sum_with
from einfuse.torch._compiler.table import operands_of

_NO_GAIN = "the cost model expects no gain"


class _Choice(NamedTuple):
    region: Region
    cut: Cut | None = None
    gain: float = 0
    #: Why each member would not do as the last one, where that is not its price.
    refusals: Mapping[fx.Node, str] = {}


def _best_cut(products: Sequence[fx.Node], total: Sum | None = None) -> _Choice:
    region, bare = Region(products, total), sum(map(bare_seconds, products))
    refusals: dict[fx.Node, str] = {}
    best, members = _Choice(region, refusals=refusals), list(region.members)
    for count, last in enumerate(members, 1):
        if count <= max(map(members.index, region.needed)) or table.is_view(last):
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
    is_same_kind = (x.dtype, x.device) == (y.dtype, y.device)
    return is_same_kind and have_one_shape(x, y) and all(map(are_equal, x.stride(), y.stride()))


def _are_same(a: fx.Node, b: fx.Node) -> bool:
    """Each layer makes its own views and casts of a shared input."""
    if a is b or a.target != b.target or not (table.is_view(a) or a.target in table.COPIES):
        return a is b
    return (a.args[1:], a.kwargs) == (b.args[1:], b.kwargs) and _are_same(table.source_of(a), table.source_of(b))


def _as_summand(product: fx.Node, later: Sequence[fx.Node]) -> _Choice | None:
    """Only if that gains more than the last steps would as the epilogue of any one of the products."""
    if not (total := sum_with(product, later)):
        return None
    try:
        choice = _best_cut(list(total.factors), total)
    except RefusedError:
        return None
    return choice if choice.gain > max(_best_cut([one]).gain for one in total.factors) else None


def _choose(product: fx.Node, later: Sequence[fx.Node]) -> _Choice:
    """Alone, or together with later products that are added to it or have the same left operand."""
    if product.target is table.GROUPED:
        return _best_cut([product])
    later = [one for one in later if one.target in table.PRODUCTS]
    if added := _as_summand(product, later):
        return added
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


def _gain_of_all(products: Sequence[fx.Node]) -> float:
    """Steps where several products meet count once."""
    if not products:
        return 0
    choice = _choose(products[0], products[1:])
    taken = set(choice.cut.members if choice.cut else ())
    return choice.gain + _gain_of_all([one for one in products[1:] if taken.isdisjoint(Region([one]).members)])


def _move_if_it_gains(move: Move, source: fx.Node) -> None:
    """A norm after the product `source` then needs only sums over its rows, and no whole rows in one block."""
    products = [source, *sorted(move.products)]
    least = _gain_of_all(products) + sum(map(scaling_seconds, move.products))
    move.make(lambda: _gain_of_all(products) > least)


def _name_of(node: fx.Node) -> str:
    return str(getattr(getattr(node.target, "overloadpacket", node.target), "__name__", node.name))


def _bare_finding(products: Sequence[fx.Node], **fields: Any) -> Finding:
    stack = products[0].meta.get("nn_module_stack") or products[0].meta.get("fwd_nn_module_stack") or {"": ("",)}
    return Finding(tuple(product.name for product in products), list(stack.values())[-1][0], **fields)


def _failure(product: fx.Node, error: Exception) -> Finding:
    reason = str(error) if isinstance(error, RefusedError) else f"{type(error).__name__}: {error}"
    return _bare_finding([product], reasons=(reason,))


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


_COMPILER = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="einfuse-compiler")


def compile_meanwhile(gpu: str, sketch: Sketch) -> concurrent.futures.Future[int]:
    """While the pass and Inductor go on. A call whose kernel is missing compiles it, and reports any error."""
    precompiler = _core.Precompiler(gpu)
    precompiler.add(sketch.job())
    return _COMPILER.submit(precompiler.compile, None)


def fuse_products(graph: fx.Graph) -> None:
    for step in list(graph.nodes):
        with contextlib.suppress(Exception):  # The factor then stays where it is.
            if move := move_of_a_number(step):
                move.make()
    with contextlib.suppress(Exception):  # Inductor then computes a table at each use.
        store_tables(graph)
    waiting = [node for node in graph.nodes if node.target in (*table.PRODUCTS, table.GROUPED)]
    started: set[tuple[torch.device, Sketch]] = set()
    while waiting:
        product = waiting.pop(0)
        try:
            if (device := device_of(product)).type not in ("cpu", "cuda"):
                raise RefusedError(f"it runs on {device}")
            for move in filter(None, map(move_of_a_row_scale, Region([product]).members)):
                _move_if_it_gains(move, product)
            choice = _choose(product, waiting)
            finding = _finding_of(choice)
            if choice.cut:
                sketch = Sketch.of(choice.cut)
                rewrite(choice.cut)
                waiting = [*filter(set(waiting).__contains__, graph.nodes)]
                if device.type == "cuda" and (device, sketch) not in started:
                    started.add((device, sketch))
                    compile_meanwhile(str(device), sketch)
        except Exception as error:  # Inductor can compile whatever stays.
            finding = _failure(product, error)
        announce(finding)
    with contextlib.suppress(Exception):  # Inductor then gathers and sums.
        sum_bags(graph)


def fuse_losses(module: fx.GraphModule) -> None:
    for way in filter(None, map(way_to, module.graph.find_nodes(op="call_function", target=F.cross_entropy))):
        try:
            fuse_loss(way)
            module.recompile()
            announce(_bare_finding(way[:1], spec="...k,nk->...n", steps=("cross_entropy",)))
        except Exception as error:
            announce(_failure(way[0], error))


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="einfuse")` calls. A cached graph would tell an open report nothing."""
    with contextlib.suppress(Exception):  # A convolution then stays one.
        multiply_patches(module)
    fuse_losses(module)
    compiled: Callable[..., Any] = inductor_with(fuse_products, mode, options, not OPEN_REPORTS)(module, inputs)
    return compiled
