"""The options of `linear_cross_entropy`, against PyTorch's loss of the stored logits."""

import math
from functools import partial

import einfuse as ef
import numpy as np
import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
from torch.utils.flop_counter import FlopCounterMode
from torch_cases import DEVICES, LOSS_OPTIONS, as_tuple, loss_inputs, loss_of_logits, values_and_gradients


def ours(x, w, bias, target, **options):
    return eft.linear_cross_entropy(x, w, target, bias=bias, **options)


def assert_agrees(function, options, device="cpu", **sizes):
    inputs, keywords = loss_inputs(options, device=device, **sizes)
    expected = values_and_gradients(partial(loss_of_logits, **keywords), inputs)
    torch.testing.assert_close(values_and_gradients(partial(function, **keywords), inputs), expected)
    with torch.no_grad():
        torch.testing.assert_close(function(*inputs, **keywords), loss_of_logits(*inputs, **keywords))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("names", [*([name] for name in LOSS_OPTIONS), list(LOSS_OPTIONS)], ids=" ".join)
def test_values_and_gradients(names, reduction, device):
    assert_agrees(ours, {"reduction": reduction} | {name: LOSS_OPTIONS[name] for name in names}, device)


def test_several_slabs_of_classes():
    def in_slabs(x, w, bias, target, **options):
        request = ef._signatures.linear_cross_entropy(x, w, target, bias=bias, **options)
        request.attributes["slab_elements"] = 1
        return eft._operators.run(request)

    assert_agrees(in_slabs, LOSS_OPTIONS, classes=600)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("names", [*([name] for name in LOSS_OPTIONS), list(LOSS_OPTIONS)], ids=" ".join)
def test_a_large_sum_takes_three_products(names, reduction, device, small_slabs_of_rows):
    options = {"reduction": reduction} | {name: LOSS_OPTIONS[name] for name in names}
    assert_agrees(ours, options, device, rows=150)
    inputs, keywords = loss_inputs(options, rows=150)
    with FlopCounterMode(display=False) as counter:
        as_tuple(ours(*inputs, **keywords))[0].backward()
    assert counter.get_total_flops() == 3 * 2 * 300 * inputs[1].numel()


@pytest.mark.parametrize("softcap", [64.0, 500.0])
def test_a_large_sum_with_logits_that_reach_their_cap(softcap, small_slabs_of_rows):
    assert_agrees(ours, {"softcap": softcap, "temperature": 0.01}, rows=150)


def test_a_large_sum_in_bf16_is_as_accurate_as_pytorch(small_slabs_of_rows):
    options = {name: value for name, value in LOSS_OPTIONS.items() if name != "return_logsumexp"} | {"softcap": 20.0}
    inputs, keywords = loss_inputs(options, classes=3000, rows=150)
    narrow = [x.detach().bfloat16().requires_grad_() for x in inputs]
    exact = values_and_gradients(partial(loss_of_logits, **keywords), [x.double() for x in narrow])
    keywords["weight_by_class"] = keywords["weight_by_class"].float()
    fused = values_and_gradients(partial(ours, **keywords), narrow)
    unfused = values_and_gradients(partial(loss_of_logits, **keywords, wide=torch.float32), narrow)
    for found, stock, expected in zip(fused, unfused, exact, strict=True):
        assert (found - expected).norm() <= 1.25 * (stock - expected).norm() + 1e-6 * expected.norm()


def test_a_large_sum_compiles(small_slabs_of_rows, fresh_compiler):
    options = {name: value for name, value in LOSS_OPTIONS.items() if name != "return_logsumexp"}
    assert_agrees(torch.compile(ours, backend="aot_eager", fullgraph=True), options, rows=150)


def test_compiled():
    assert_agrees(torch.compile(ours, backend="aot_eager", fullgraph=True), LOSS_OPTIONS)


@pytest.mark.parametrize("kind", [float, np.float32])
def test_a_new_value_is_used(kind):
    for temperature in (1, 0.5, 2, 1):
        assert_agrees(ours, {"temperature": kind(temperature), "z_loss": 0.125})


@pytest.mark.parametrize("rows", [0, 3])
def test_the_weighted_mean_of_no_counted_row_is_nan(rows):
    x, w, target = torch.ones(rows, 4), torch.ones(5, 4), torch.full((rows,), -100)
    assert eft.linear_cross_entropy(x, w, target, weight_by_class=torch.ones(5)).isnan()


def test_a_target_that_is_no_class_gives_nan_in_its_row():
    inputs, keywords = loss_inputs(LOSS_OPTIONS | {"reduction": "none"})
    keywords["target"][0, 1] = 1000
    losses = ours(*inputs, **keywords)[0]
    assert losses.isnan().nonzero().tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"softcap": 0}, "softcap is 0; it must be positive"),
        ({"softcap": math.inf}, "softcap is inf"),
        ({"temperature": -1}, "temperature is -1; it must be positive"),
        ({"temperature": math.nan}, "temperature is nan"),
        ({"temperature": "hot"}, "temperature must be a"),
        ({"temperature": torch.ones((), requires_grad=True)}, "temperature must be a real number, not Tensor"),
        ({"label_smoothing": 1.5}, "label_smoothing is 1.5; it must be from 0 to 1"),
        ({"z_loss": -0.1}, "z_loss is -0.1"),
        ({"weight_by_class": torch.ones(4)}, "one number for each of the 5 classes"),
        ({"weight_by_class": 2.0}, "weight_by_class must be an array"),
        ({"weight_by_class": torch.ones(5, requires_grad=True)}, "weight_by_class has no gradient"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    x, w, target = torch.ones(3, 4), torch.ones(5, 4), torch.zeros(3, dtype=torch.int64)
    good = {"softcap": 1.0, "temperature": 2.0, "label_smoothing": 0.5, "z_loss": 0.1}
    eft.linear_cross_entropy(x, w, target, **good)
    with pytest.raises(ef.Error, match=cause):
        eft.linear_cross_entropy(x, w, target, **good | options)
