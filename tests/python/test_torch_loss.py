"""The two ways in which linear_cross_entropy trains: slabs of classes, and for a sum of many rows, slabs of rows."""

from typing import Any

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
import torch.nn.functional as F
from einfuse.torch import _operators, _perform
from torch_cases import CASES, DEVICES, SMALL, assert_as_accurate, plain_einsum, values_and_gradients

#: With the `slabs_of_rows` fixture, two halves, and then several slabs of which one is short.
HALVES, SEVERAL = {"b": 2, "m": 150, "n": 2104, "k": 24}, {"b": 3, "m": 150, "n": 2104, "k": 24}


@pytest.fixture
def slabs_of_rows(monkeypatch: pytest.MonkeyPatch, small_slabs_of_rows: None) -> None:
    monkeypatch.delattr(_perform, "train")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["loss per token", "mean loss"])
def test_slabs_of_classes(name: str, device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    def perform(request: Any) -> Any:
        request.attributes["slab_elements"] = 1
        return _perform.perform(request)

    monkeypatch.setattr(_operators, "perform", perform)
    case = CASES[name]
    inputs = case.tensors({"b": 2, "m": 60, "n": 3 * 256 + 15, "k": 16}, torch.float32, device)
    torch.testing.assert_close(values_and_gradients(case.ours, inputs), values_and_gradients(case.plain, inputs))


@pytest.mark.usefixtures("slabs_of_rows")
@pytest.mark.parametrize("extents", [HALVES, SEVERAL])
@pytest.mark.parametrize("name", ["mean loss", "summed loss"])
@pytest.mark.parametrize("wanted", ["xwb", "x", "w", "b"])
def test_slabs_of_rows(wanted: str, name: str, extents: dict[str, int]) -> None:
    case = CASES[name]
    inputs = [x.requires_grad_(letter in wanted) for letter, x in zip("xwb", case.tensors(extents), strict=True)]
    trained = [x for x in inputs if x.requires_grad]
    ours, theirs = (values_and_gradients(lambda *_, f=f: f(*inputs), trained) for f in (case.ours, case.plain))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.usefixtures("slabs_of_rows")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("extents", [HALVES, SEVERAL])
def test_slabs_of_rows_are_as_accurate_as_pytorch(extents: dict[str, int], device: str) -> None:
    assert_as_accurate(CASES["mean loss"], extents, device)


@pytest.mark.usefixtures("slabs_of_rows")
def test_a_retained_graph_keeps_its_sums() -> None:
    case = CASES["mean loss"]
    inputs = case.tensors(HALVES)
    loss, expected = 3 * case.ours(*inputs), torch.autograd.grad(3 * case.plain(*inputs), inputs)
    gradients = [torch.autograd.grad(loss, inputs, retain_graph=retains) for retains in (True, True, False)]
    torch.testing.assert_close(gradients, [expected] * 3)


@pytest.mark.usefixtures("slabs_of_rows", "fresh_compiler")
def test_slabs_of_rows_compile_once() -> None:
    case = CASES["mean loss"]
    compiled = torch.compile(case.ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, rows in [("default", 150), ("fail_on_recompile", 100)]:
        inputs = case.tensors({**HALVES, "m": rows, "n": rows + 7})
        with torch.compiler.set_stance(stance):
            results = values_and_gradients(compiled, inputs)
        torch.testing.assert_close(results, values_and_gradients(case.plain, inputs))


@pytest.mark.usefixtures("slabs_of_rows")
def test_slabs_of_rows_with_odd_targets() -> None:
    x, w = plain_einsum("mk,nk").tensors({**SMALL, "m": 200})
    target = torch.full((200,), -100)
    loss = eft.linear_cross_entropy(x, w, target)
    assert loss.isnan() and not any(gradient.any() for gradient in torch.autograd.grad(loss, (x, w)))
    target[7] = len(w)
    loss = eft.linear_cross_entropy(x, w, target, reduction="sum")
    assert loss.isnan() and torch.autograd.grad(loss, x)[0].isnan().any(1).nonzero().tolist() == [[7]]


def test_a_target_outside_the_classes_spoils_its_row_only() -> None:
    x, w = plain_einsum("mk,nk").tensors(SMALL)
    losses = eft.linear_cross_entropy(x, w, torch.tensor([0, 5, 4]), reduction="none")
    losses.sum().backward()
    assert losses.isnan().tolist() == x.grad.isnan().any(1).tolist() == [False, True, False]


def test_narrow_targets_do_not_wrap() -> None:
    inputs, target = plain_einsum("mk,nk").tensors({**SMALL, "n": 300}), torch.tensor([156, 255, 3])

    def ours(x: Any, w: Any) -> Any:
        return eft.linear_cross_entropy(x, w, target.to(torch.uint8))

    expected = values_and_gradients(lambda x, w: F.cross_entropy(x @ w.T, target), inputs)
    torch.testing.assert_close(values_and_gradients(ours, inputs), expected)
