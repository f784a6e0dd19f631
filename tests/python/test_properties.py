"""Random specs, extents and strides against NumPy. Small integers make every sum exact."""

import dataclasses
import math
import re
from typing import Any

import einfuse as ef
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from places import Place


@dataclasses.dataclass(frozen=True)
class Layout:
    """A view of a larger dense array."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    #: 0 repeats one element.
    steps: tuple[int, ...]
    margins: tuple[int, ...]

    def base_shape(self) -> tuple[int, ...]:
        spans = [
            n * abs(step) + 2 * margin + 1 for n, step, margin in zip(self.shape, self.steps, self.margins, strict=True)
        ]
        return tuple(spans[axis] for axis in self.order)

    def view(self, base: Any, place: Place) -> Any:
        axes = tuple(map(int, np.argsort(self.order)))
        view = base.permute(axes) if hasattr(base, "permute") else base.transpose(axes)
        for axis, (extent, step, margin) in enumerate(zip(self.shape, self.steps, self.margins, strict=True)):
            before = (slice(None),) * axis
            view = view[(*before, slice(margin, margin + (extent * abs(step) if step else 1), abs(step) or 1))]
            if step < 0 and place.negative_strides:
                view = view[(*before, slice(None, None, -1))]
        if view.shape == self.shape:
            return view
        return view.expand(self.shape) if hasattr(view, "expand") else np.broadcast_to(view, self.shape)


@st.composite
def layouts(draw: st.DrawFn, shape: tuple[int, ...], writable: bool = False) -> Layout:
    step = st.sampled_from([1, 1, 2, -1] if writable else [1, 1, 2, -1, 0])
    order = tuple(draw(st.permutations(range(len(shape)))))
    return Layout(shape, order, tuple(draw(step) for _ in shape), tuple(draw(st.integers(0, 1)) for _ in shape))


@st.composite
def contractions(draw: st.DrawFn) -> tuple[str, list[Layout]]:
    """One to three operands, with diagonals, ellipses, size-1 broadcasting, empty modes and implicit outputs."""
    extents = {mode: draw(st.sampled_from([2, 3, 1, 8, 5, 17, 2, 3, 0])) for mode in "abcD"}
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, shapes = [], []
    for _ in range(draw(st.sampled_from([2, 2, 2, 1, 3]))):
        modes = draw(st.lists(st.sampled_from("abcD"), max_size=3))
        broadcast = draw(st.sampled_from([None, None, None, *modes]))
        leading = [draw(st.sampled_from([extent, 1])) for extent in batch[draw(st.integers(0, len(batch))) :]]
        terms.append("..." * bool(batch) + "".join(modes))
        shapes.append((*leading, *(1 if mode == broadcast else extents[mode] for mode in modes)))
    spec = ",".join(terms)
    if draw(st.integers(0, 4)) < 4:
        present = draw(st.permutations(sorted(set(spec) - set(".,"))))
        output = [mode for mode in present if not draw(st.integers(0, 2)) == 2]
        output.insert(draw(st.integers(0, len(output))), "..." * bool(batch))
        spec += "->" + "".join(output)
    return spec, [draw(layouts(shape)) for shape in shapes]


def test_any_spec_and_strides(mutable_place: Place) -> None:
    place = mutable_place
    host = dataclasses.replace(place, put=np.array)

    # On a GPU most examples compile a kernel.
    @settings(
        max_examples=12 if place.on_gpu else 250,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(contractions(), st.sampled_from(["float32", "float16", "float64"]), st.data())
    def check(contraction: tuple[str, list[Layout]], dtype: str, data: st.DataObject) -> None:
        spec, operand_layouts = contraction
        generator = np.random.default_rng(0)

        def filled(layout: Layout, dtype: str) -> tuple[Any, Any]:
            base = generator.integers(-2, 3, layout.base_shape()).astype(dtype)
            return layout.view(base, host).astype(np.float64), layout.view(place.put(base), place)

        references, operands = zip(*(filled(layout, dtype) for layout in operand_layouts), strict=True)
        product = np.asarray(np.einsum(spec, *references))
        addend, c = filled(data.draw(layouts(product.shape)), "float32")

        out_layout = data.draw(layouts(product.shape, writable=True))
        expected = np.full(out_layout.base_shape(), -127, np.float32)
        buffer = place.put(expected)
        out_layout.view(expected, host)[...] = np.maximum(product + addend, -3)
        ef.einsum(spec, *operands, epilogue="maximum(acc + c[...], -3)", c=c, out=out_layout.view(buffer, place))
        np.testing.assert_array_equal(place.get(buffer), expected)

    check()


def random_network(generator: np.random.Generator) -> tuple[str, list[tuple[int, ...]]]:
    """Three to six operands; each mode joins two of them or goes to the output."""
    count = int(generator.integers(3, 7))
    terms, output, extents = [""] * count, "", {}
    for position, mode in enumerate("abcdefghij"[: count + 3]):
        extents[mode] = int(generator.integers(2, 12))
        ends = (position, position + 1) if position < count - 1 else set(generator.integers(0, count, 2))
        for end in ends:
            terms[end] += mode
        output += mode if len(ends) == 1 else ""
    return ",".join(terms) + "->" + output, [tuple(extents[mode] for mode in term) for term in terms]


def operations_in(explanation: str, extents: dict[str, int]) -> int:
    """Of the CPU's products, counted as opt_einsum does: a multiplication and an addition for each term of a sum."""
    steps = re.findall(r"product .*depth (\d+).*blocks of(.*)", explanation)
    assert steps
    return sum(
        min(int(depth), 2) * int(depth) * math.prod(extents[mode] for mode in re.findall("[a-z]", modes))
        for depth, modes in steps
    )


@pytest.mark.parametrize("seed", range(20))
def test_networks_are_ordered_as_well_as_by_opt_einsum(seed: int) -> None:
    opt_einsum = pytest.importorskip("opt_einsum")
    generator = np.random.default_rng(seed)
    spec, shapes = random_network(generator)
    operands = [generator.integers(-2, 3, shape).astype(np.float64) for shape in shapes]
    np.testing.assert_array_equal(ef.einsum(spec, *operands), opt_einsum.contract(spec, *operands))
    _, best = opt_einsum.contract_path(spec, *operands, optimize="optimal")
    assert operations_in(ef.plan(ef.einsum, spec, *operands).explain(), best.size_dict) <= 1.1 * float(best.opt_cost)


def test_a_grid_of_sixteen_tensors_needs_little_workspace() -> None:
    spec = "ab,cad,ecf,eg,hib,jhkd,ljmf,lng,opi,qork,sqtm,sun,vp,wvr,xwt,xu->"
    generator = np.random.default_rng(0)
    operands = [generator.integers(-1, 2, [3] * len(term)).astype(np.float64) for term in spec[:-2].split(",")]
    assert ef.einsum(spec, *operands) == pytest.importorskip("opt_einsum").contract(spec, *operands)
    assert ef.plan(ef.einsum, spec, *[np.empty([32] * x.ndim) for x in operands]).workspace_bytes < 100e6
