"""What a cut is expected to gain over leaving its members to Inductor, by the library's cost model."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from einfuse import _core
from einfuse._adapters.base import CPU
from einfuse._adapters.torch import CODES
from einfuse.torch._compiler import table
from einfuse.torch._compiler.cut import Cut, bytes_of, device_of, request_of, traced_view
from einfuse.torch._compiler.region import Region
from einfuse.torch._compiler.terms import Input, reached
from einfuse.torch._outline import example_of
from einfuse.torch._tensors import uses_tf32

#: A graph on the CPU is fused as it would be on this GPU, so that it can be checked without one.
_STAND_IN = "h100"
#: The share of a product's time by which the model may be wrong.
_DOUBT = 0.03
#: The same for f32 and f64, where cuBLAS has more kernels for odd shapes than the library.
_DOUBT_OF_WIDE_TYPES = 0.25
#: By so much a call on a GPU starts sooner than one of Inductor's products, on the host and on the device.
_HEAD_START_SECONDS = 2e-6
#: The time of PyTorch's grouped product, over the library's.
_GROUPED_SLOWDOWN = 1.2
#: An address at which the allocators could put a tensor.
_ALIGNED = 512


class Sketch(NamedTuple):
    """A call on arrays that are only described, at the traced sizes."""

    spec: str
    operands: tuple[Any, ...]
    epilogue: str
    inputs: tuple[tuple[str, Any], ...]
    outputs: tuple[Any, ...]
    tf32: bool = False

    @staticmethod
    def of(cut: Cut) -> "Sketch":
        inputs = tuple((name, _described(term)) for name, term in cut.inputs.items())
        outputs = tuple(_dense(*output) for output in cut.outputs())
        return Sketch(cut.spec, tuple(map(_described, cut.operands)), cut.epilogue, inputs, outputs, uses_tf32())

    def job(self) -> _core.Job:
        request = request_of(self.spec, self.operands, self.epilogue, dict(self.inputs))
        attributes = request.attributes | {"precision": "tf32" if self.tf32 else "highest"}
        return _core.Job(request.function, request.values, attributes, self.outputs, 0)


def _dense(code: int, shape: tuple[int, ...]) -> Any:
    return _ALIGNED, code, CPU, shape, (), None, False


def _described(term: Input) -> Any:
    value = term.node.meta["val"]
    if not isinstance(value, Tensor):
        return example_of(value)
    offset = example_of(value.storage_offset()) * value.itemsize
    return _ALIGNED + offset % _ALIGNED, CODES[value.dtype], CPU, *traced_view(term), None, False


@functools.cache
def _card(device: torch.device) -> _core.Card:
    return _core.Card.of_device(device.index) if device.type == "cuda" else _core.Card.of_model(_STAND_IN)


@functools.lru_cache(maxsize=4096)
def _seconds(device: torch.device, sketch: Sketch) -> float:
    return _card(device).seconds(sketch.job())


def _pass_seconds(device: torch.device, moved_bytes: int) -> float:
    """Of a kernel that reads and writes so much."""
    if not moved_bytes:
        return 0
    half = _dense(CODES[torch.float32], (-(-moved_bytes // 8),))
    return _seconds(device, Sketch("n->n", (half,), "-acc", (), (half,)))


def _head_start(device: torch.device) -> float:
    return _HEAD_START_SECONDS if device.type == "cuda" else 0


def bare_seconds(product: fx.Node) -> float:
    """Inductor's own product is taken to be as fast as the library's, unless it has groups."""
    seconds = _seconds(device_of(product), Sketch.of(Cut(Region([product]), 1)))
    return seconds * _GROUPED_SLOWDOWN if product.target is table.GROUPED else seconds


def scaling_seconds(product: fx.Node) -> float:
    """What Inductor would take to scale its result, beyond the kernel that it writes in any case."""
    has_a_kernel = all(map(table.joins_a_kernel, table.readers_of(product)))
    return 0 if has_a_kernel else _pass_seconds(device_of(product), 2 * bytes_of(product))


def gain_of(cut: Cut, bare: float) -> float:
    """In seconds. `bare` is the time of the cut's products alone."""
    products = {cut.members[product].term: product for product in cut.region.products}
    computed = {node: value for node, value in cut.results.items() if node not in cut.region.products}
    terms = reached((value.term for value in computed.values()), products)
    inputs = {term.node for term in terms if isinstance(term, Input)}
    read = inputs | {products[term] for term in terms if term in products}

    def feeds_a_kernel(node: fx.Node) -> bool:
        readers = [reader for reader in table.readers_of(node) if reader not in cut.members]
        return any(table.joins_a_kernel(reader) and not table.only_picks(reader) for reader in readers)

    # Where Inductor still needs a kernel after the cut, that kernel could have done the members' work as well.
    handed_on = [node for node in cut.results if (node in computed or node in read) and feeds_a_kernel(node)]
    written = [node for node in computed if node not in handed_on or table.is_in_memory(node)]
    # An input that it would have computed on the way now takes a kernel too, whose cost all its readers share.
    made = {node: 1 / len(table.readers_of(table.base_of(node))) for node in inputs if not table.is_in_memory(node)}
    # So does a scaled operand, unless the product that makes it can take the factor.
    scaled = [term.node for term in cut.operands if term.factor != 1]
    made |= {node: 1 for node in scaled if table.base_of(node).target not in table.PRODUCTS}

    device = device_of(cut.region.products[0])
    unfused = bare + _pass_seconds(device, sum(map(bytes_of, [*read, *written])))
    fused = _seconds(device, Sketch.of(cut)) + _pass_seconds(device, sum(map(bytes_of, handed_on)))
    fused += max(made.values(), default=0) * _pass_seconds(device, 2 * sum(map(bytes_of, made)))
    if cut.operands[0].node.meta["val"].itemsize > 2 and device.type == "cuda":
        return unfused - fused - _DOUBT_OF_WIDE_TYPES * bare
    return unfused - fused - _DOUBT * bare + len(products) * _head_start(device)
