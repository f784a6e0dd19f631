"""torch.compile's back end, where it reaches from one product to another or to a loss."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]

import torch.nn.functional as F
from einfuse.torch._compiler import graph_pass
from torch_compiled import checked_report, fused_steps, tensors
from torch_models import recorded_runs


def most_summands(report):
    return max(finding.spec.count("+") + 1 for finding in report)


PAIRS = [(6, 8), (8, 6), (6, 4), (4, 6)]
#: Functions of two products' operands, each with the most products that share an accumulator in its forward pass.
SUMS = {
    "plain": (lambda a, b, c, d: (a @ b + c @ d).relu(), 2),
    "scaled": (lambda a, b, c, d: 3 * (c @ d) - (a @ b) / 4, 2),
    "alpha": (lambda a, b, c, d: torch.sub(-(c @ d), torch.addmm(b[0], a, b, alpha=2, beta=3), alpha=5), 2),
    "among others": (lambda a, b, c, d: ((a @ b + a[:, :6]) * 2 + c @ d + a[:, 2:6] @ d).softmax(-1), 3),
    "through views": (lambda a, b, c, d: (a @ b).view(2, 3, 6).mT + (c @ d).view(2, 3, 6).mT, 2),
    "one is transposed": (lambda a, b, c, d: a @ b + (c @ d).T, 1),
    "one broadcasts": (lambda a, b, c, d: a @ b + c[:1] @ d, 1),
    "one is needed": (lambda a, b, c, d: ((y := a @ b) + c @ d, y), 1),
    "one is doubled": (lambda a, b, c, d: (y := a @ b) + y + c @ d, 1),
    "one has no share": (lambda a, b, c, d: (a @ b) * 0 + c @ d, 1),
    "multiplied": (lambda a, b, c, d: (a @ b) * (c @ d), 1),
    "a tensor scales one": (lambda a, b, c, d: (a @ b) * d[0] + c @ d, 1),
    "a number is divided by one": (lambda a, b, c, d: torch.div(2, a @ b) + c @ d, 1),
}


@pytest.mark.usefixtures("any_gain")
@pytest.mark.parametrize("name", SUMS)
def test_added_products(name):
    function, summands = SUMS[name]
    report = checked_report(function, *tensors(*PAIRS, trains=False), fullgraph=True)
    assert most_summands(report) == summands, str(report)


def test_a_write_between_two_added_products():
    def function(a, b, c, d):
        y = a @ b
        a.mul_(2)
        return y + c @ d

    arguments, copies = (tensors(*PAIRS, dtype=torch.float32, trains=False) for _ in range(2))
    torch.testing.assert_close(
        (torch.compile(function, backend="einfuse")(*arguments), arguments), (function(*copies), copies)
    )


def adapted(x, w, a, b):
    return F.linear(x, w) + F.linear(F.linear(x, a), b) * 2


@pytest.mark.usefixtures("any_gain")
def test_an_adapter_shares_its_layers_accumulator_in_both_passes():
    report = checked_report(adapted, *tensors((2, 16, 32), (48, 32), (4, 32), (48, 4)), dynamic=True)
    assert sum("+" in finding.spec for finding in report) == 2, str(report)


def test_f16_operands_are_not_scaled():
    x, w, a, b = (torch.full(shape, value).half() for shape, value in [((8, 16), 50), ((16, 16), 1)] * 2)
    function = lambda x, w, a, b: x @ w + (a * 1000) @ (b / 1000) * 8  # noqa: E731
    assert most_summands(checked_report(function, x, w, a, b, tolerance=1e-2)) == 1


def test_a_number_moves_past_products_with_small_results():
    def function(x, a, b):
        scaled = x * 3
        return scaled @ a, b @ scaled

    report = checked_report(function, *tensors((64, 32), (32, 4), (4, 64), trains=False))
    assert [finding.steps for finding in report] == [("mul",)] * 2


def normed(x, w, scale, up, also=lambda y: ()):
    h = x @ w
    y = scale * (h * (h.square().mean(-1, True) + 1e-6).rsqrt())
    return (y @ up).relu(), *also(y)


NORMED = (2, 5, 8), (8, 12), (12,), (12, 6)


@pytest.mark.usefixtures("any_gain")
@pytest.mark.parametrize(
    ("also", "moves"),
    [(lambda y: (), True), (lambda y: [y], False), (lambda y: [y.mT @ y], False), (lambda y: [y.sum()], False)],
)
def test_a_row_scale_moves_past_the_next_product(also, moves, monkeypatch):
    monkeypatch.setattr(graph_pass, "scaling_seconds", lambda product: -100)
    report = checked_report(lambda *x: normed(*x, also), *tensors(*NORMED, trains=False))
    assert ("mul" in report[1].steps) == moves, str(report)


@pytest.mark.usefixtures("any_gain")
def test_a_row_scale_stays_where_moving_it_gains_nothing(monkeypatch):
    monkeypatch.setattr(graph_pass, "scaling_seconds", lambda product: 100)
    report = checked_report(normed, *tensors(*NORMED, trains=False))
    assert report[1].steps == ("relu",)


HEAD, TARGET = [(2, 5, 8), (40, 8), (40,)], torch.tensor([[3, -100, 39, 0, 7], [1, 1, 20, -100, 5]])
LOSSES = {
    "plain": lambda z: F.cross_entropy(z.view(-1, 40), TARGET.view(-1)),
    "shifted": lambda z: F.cross_entropy(
        z[:, :-1].contiguous().view(-1, 40), TARGET[:, 1:].flatten(), reduction="none"
    ),
    "capped": lambda z: torch.nn.CrossEntropyLoss(label_smoothing=0.1)(
        (torch.tanh(z / 3) * 3).float().reshape(-1, z.size(-1)), TARGET.view(-1)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_head_and_its_loss(name):
    arguments = tensors(*HEAD, dtype=torch.float32)
    with recorded_runs() as runs:
        report = checked_report(lambda *x: LOSSES[name](F.linear(*x)), *arguments, dynamic=name == "shifted")
    assert [finding.steps for finding in report] == [("cross_entropy",)], str(report)
    assert runs


def changed_meanwhile(x, w, bias):
    hidden = x.sin()
    z = F.linear(hidden, w, bias)
    hidden.mul_(2)
    return LOSSES["plain"](z), hidden


def head_alone_under_autocast(*arguments):
    with torch.autocast("cpu", torch.bfloat16):
        z = F.linear(*arguments)
    return LOSSES["plain"](z)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda *x: (LOSSES["plain"](z := F.linear(*x)), z), "another use"),
        (lambda *x: LOSSES["plain"](F.linear(*x).relu()), "no such step"),
        (lambda *x: F.cross_entropy(F.linear(*x)[0], torch.eye(5, 40).to(x[0])), "no such step"),
        (lambda x, w, bias: F.cross_entropy(F.linear(x[0], w[:4]), TARGET[0] % 4), "no larger"),
        (changed_meanwhile, "in place"),
        (head_alone_under_autocast, "autocast"),
    ],
)
def test_a_loss_that_stays(function, reason):
    report = checked_report(function, *tensors(*HEAD, trains=False))
    assert reason in report[0].reasons[0]
    assert "cross_entropy" not in fused_steps(report)


def test_a_loss_through_inductor_under_autocast():
    def function(*arguments):
        with torch.autocast("cpu", torch.bfloat16):
            return LOSSES["plain"](F.linear(*arguments))

    report = checked_report(function, *tensors(*HEAD, dtype=torch.float32), backend="einfuse", tolerance=1e-2)
    assert "cross_entropy" in fused_steps(report)
