"""torch.compile's back end, where it changes what lies around the products: patches, tables and picked elements."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("fresh_compiler")]

import torch.nn.functional as F
from einfuse.torch._compiler import graph_pass, prices
from torch._inductor.utils import run_and_get_code
from torch_cases import DEVICES
from torch_compiled import checked_report, fused_steps, tensors

CONVOLUTIONS = {
    "square patches": ((2, 3, 8, 8), (8, 3, 4, 4), {"stride": 4}, True),
    "oblong patches": ((2, 3, 6, 8), (8, 3, 2, 4), {"stride": (2, 4)}, True),
    "overlapping": ((2, 3, 8, 8), (8, 3, 4, 4), {"stride": 2}, False),
    "a margin is left": ((2, 3, 9, 8), (8, 3, 4, 4), {"stride": 4}, False),
    "padded": ((2, 3, 8, 8), (8, 3, 4, 4), {"stride": 4, "padding": 1}, False),
    "dilated": ((2, 3, 8, 8), (8, 3, 2, 2), {"stride": 2, "dilation": 2}, False),
    "grouped": ((2, 4, 8, 8), (8, 2, 4, 4), {"stride": 4, "groups": 2}, False),
    "no batch": ((3, 8, 8), (8, 3, 4, 4), {"stride": 4}, False),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_only_patches_become_a_product(name):
    images, weight, settings, is_product = CONVOLUTIONS[name]
    arguments = tensors(images, weight, (8,), dtype=torch.float16)
    report = checked_report(lambda *given: F.conv2d(*given, **settings).relu(), *arguments, tolerance=2e-2)
    assert bool(report) == is_product


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_patches_keep_the_layout_of_a_convolution(layout):
    images, weight = tensors((2, 3, 8, 8), (8, 3, 4, 4), dtype=torch.bfloat16, trains=False)
    images = images.contiguous(memory_format=layout)
    ours = torch.compile(lambda x, w: F.conv2d(x, w, stride=4), backend="einfuse")(images, weight)
    stock = F.conv2d(images, weight, stride=4)
    torch.testing.assert_close(ours, stock, check_stride=True, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize(("heads", "is_stored"), [(16, True), (2, False)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_table_of_sines_is_computed_once(monkeypatch, heads, is_stored, dynamic):
    targets, store = [], graph_pass.store_tables
    monkeypatch.setattr(
        graph_pass, "store_tables", lambda g: (store(g), targets.extend(str(n.target) for n in g.nodes))
    )
    arguments = tensors((heads, 5, 6), (5, 6), trains=False)
    checked_report(lambda x, angles: x * (angles.sin() * 2)[None], *arguments, backend="einfuse", dynamic=dynamic)
    assert any("force_stride_order" in target for target in targets) == is_stored


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("any_gain")
def test_returned_logits_get_their_statistics_and_nothing_else_is_stored(device):
    def function(x, weight, target):
        logits = F.linear(x, weight)
        return F.cross_entropy(logits.float(), target), logits

    x, weight = tensors((40, 16), (3000, 16), dtype=torch.bfloat16, device=device)
    report = checked_report(function, x, weight, torch.arange(40, device=device), backend="einfuse", tolerance=5e-2)
    (head,) = (finding for finding in report if "amax" in finding.steps)
    assert head.epilogue.rpartition("return")[2].count(",") == 2, head.epilogue


def test_a_short_product_is_taken_alone_where_a_call_starts_sooner(monkeypatch):
    monkeypatch.setattr(prices, "_head_start", lambda device: prices._HEAD_START_SECONDS)
    arguments = tensors((8, 64), (64, 64), dtype=torch.float16, trains=False)
    report = checked_report(torch.mm, *arguments, tolerance=1e-2)
    assert (str(report), fused_steps(report)) == ("mm: taken alone", set())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("any_gain")
def test_compiled_code_calls_the_library_without_the_dispatcher(device):
    a, b = tensors((8, 16), (16, 8), trains=False, device=device)
    result, (code,) = run_and_get_code(torch.compile(lambda a, b: (a @ b).exp(), backend="einfuse"), a, b)
    assert "= extern_kernels.einfuse(" in code
    torch.testing.assert_close(result, (a @ b).exp())
