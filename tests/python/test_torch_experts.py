"""Segments, one-hots and mixtures of experts in PyTorch: gradients, the compiler, graphs and Transformers."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from oracle import SELECTIONS, selection_operands, sum_of_einsums

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

import einfuse as ef
import einfuse.torch as eft
import torch.nn.functional as F
from torch_cases import DEVICES, inputs_of_experts, needs_gpu, stock_experts, values_and_gradients, with_experts
from torch_compiled import checked_report, fused_steps, tensors
from torch_models import TOKENS, assert_same_training_step, language_model, recorded_runs, saved_and_loaded


def squared(spec, kinds, *arrays):
    operands = [getattr(ef, kind[0])(x, kind[1]) if kind else x for kind, x in zip(kinds, arrays, strict=True)]
    return eft.einsum(spec, *operands, epilogue="acc * acc")


def assert_same_step(spec, dtype, einsum=squared, device="cpu"):
    plain, operands = selection_operands(spec, dtype)
    kinds = [(x[0], x[2]) if type(x) is tuple else None for x in operands]
    given, dense = ([torch.tensor(x[i] if type(x) is tuple else x, device=device) for x in operands] for i in (1, 3))
    leaves = [x.requires_grad_() for x, kind in zip(given, kinds, strict=True) if not kind]
    stock = sum_of_einsums(torch, plain, [d if kind else x for x, d, kind in zip(given, dense, kinds, strict=True)])
    results = einsum(plain, kinds, *given), stock * stock
    upstream = torch.arange(stock.numel(), device=device).reshape(stock.shape).remainder(5).to(stock.dtype)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y, leaves, upstream)) for y in results])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", SELECTIONS)
def test_gradients(spec, device):
    assert_same_step(spec, np.complex128 if device == "cpu" else np.float32, device=device)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("spec", ["Sme,Omt,tk,egnk->mgn", "Omgt,mk->tk"])
def test_compiled_selectors(spec, backend):
    assert_same_step(spec, np.float64, torch.compile(squared, backend=backend, fullgraph=True, dynamic=True))


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_of_inputs_for_each_group(device):
    inputs, group = tensors((6, 8), (3, 4, 8), (3, 4), (6,), device=device), [0, 0, 0, 2, 2, 2]
    groups = ef.segments(torch.tensor([3, 3, 6], device=device), 6)

    def ours(x, w, bias, p):
        return eft.einsum("me,mk,enk->mn", groups, x, w, epilogue="tanh(acc + bias[e,n]) * p[m]", bias=bias, p=p)

    def stock(x, w, bias, p):
        return (torch.einsum("mk,mnk->mn", x, w[group]) + bias[group]).tanh() * p[:, None]

    torch.testing.assert_close(values_and_gradients(ours, inputs), values_and_gradients(stock, inputs))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("ends", "expected"), [([3, 3, 5], [3, 0, 2]), ([0, 0, 0], [0, 0, 0])])
def test_an_expert_with_no_rows_has_a_gradient_of_zeros(device, ends, expected):
    shapes, groups = [(ends[-1], 8), (3, 8, 8), (3, 8)], ef.segments(torch.tensor(ends, device=device), ends[-1])
    x, w, bias = (torch.ones(shape, dtype=torch.bfloat16, device=device, requires_grad=True) for shape in shapes)
    eft.einsum("me,mk,enk->mn", groups, x, w, epilogue="acc + bias[e,n]", bias=bias).sum().backward()
    assert w.grad.tolist() == [[[count] * 8] * 8 for count in expected]
    assert bias.grad.tolist() == [[count] * 8 for count in expected]


def test_a_selector_of_another_framework_is_named():
    with pytest.raises(ef.TypeError, match="operand 1 must be a tensor or a number, not a segments of a ndarray"):
        eft.einsum("mk,me->ek", *tensors((3, 2)), ef.segments([1, 3], 3))


@needs_gpu
def test_experts_beyond_32_bit_offsets():
    w = torch.zeros(130, 4096, 4096, dtype=torch.bfloat16, device="cuda")
    w[129] = 2
    x, groups = torch.ones_like(w[0, :1]), ef.segments(torch.tensor([0] * 129 + [1], device="cuda"), 1)
    y = eft.einsum("me,mk,enk->mn", groups, x, w.requires_grad_())
    y.sum().backward()
    assert y.unique().tolist() == [8192]
    assert (w.grad[129].unique().tolist(), w.grad[:129].any().item()) == ([1], False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("tokens", "choices"), [(1, 1), (7, 3), (300, 2), (0, 2), (3, 0)])
def test_mixture_of_experts(device, tokens, choices):
    experts, learnt = inputs_of_experts(tokens, choices=choices, device=device)
    steps = [values_and_gradients(with_experts(f, experts), learnt) for f in (eft.mixture_of_experts, stock_experts)]
    torch.testing.assert_close(*steps)


@pytest.mark.parametrize("trained", range(4))
def test_one_gradient_alone(trained):
    experts, learnt = inputs_of_experts(9)
    inputs = [x if position == trained else x.detach() for position, x in enumerate(learnt)]
    results = [with_experts(function, experts)(*inputs) for function in (eft.mixture_of_experts, stock_experts)]
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), learnt[trained]) for y in results])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tokens", [2, 1100])
def test_bf16_is_as_accurate_as_pytorch_and_repeats_its_bits(device, tokens):
    experts, learnt = inputs_of_experts(tokens, 7, 3, 136, 72, torch.bfloat16, device)
    exact = values_and_gradients(with_experts(stock_experts, experts), [x.double() for x in learnt])
    functions = eft.mixture_of_experts, eft.mixture_of_experts, stock_experts
    ours, again, stock = (values_and_gradients(with_experts(function, experts), learnt) for function in functions)
    torch.testing.assert_close(ours, again, rtol=0, atol=0)
    for found, theirs, right in zip(ours, stock, exact, strict=True):
        assert (found - right).norm() <= 2 * (theirs - right).norm()


@needs_gpu
def test_a_graph_follows_new_routing():
    experts, learnt = inputs_of_experts(40, dtype=torch.float32, device="cuda")
    x, gate_up, down, weights = (one.detach() for one in learnt)
    ends, graph = torch.tensor([5, 9, 9, 30, 40], device="cuda"), torch.cuda.CUDAGraph()

    def run():
        grouped = eft.einsum("me,mk,enk->mn", ef.segments(ends, 40), x, gate_up)
        return grouped, eft.mixture_of_experts(x, gate_up, down, experts, weights)

    run()
    with torch.cuda.graph(graph):
        grouped, mixed = run()
    ends.copy_(torch.tensor([0, 0, 40, 40, 40]))
    experts.copy_(experts.flip(0))
    graph.replay()
    torch.testing.assert_close([grouped, mixed], [x @ gate_up[2].T, stock_experts(x, gate_up, down, experts, weights)])


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("normalize", [True, False])
def test_the_layer(normalize):
    layer = eft.MixtureOfExperts(16, 8, 5, 2, normalize=normalize, dtype=torch.float64)
    assert list(layer.state_dict()) == ["gate.weight", "experts.gate_up_proj", "experts.down_proj"]

    def stock(x):
        weights, experts = layer.gate(tokens := x.flatten(0, 1)).softmax(-1).topk(2)
        weights = weights / weights.sum(-1, keepdim=True) if normalize else weights
        return stock_experts(tokens, *layer.experts.parameters(), experts, weights).view_as(x)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for function, length in [(layer, 4), (compiled, 4), (compiled, 7)]:
        (x,) = tensors((3, length, 16))
        results = function(x), stock(x)
        torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), [x, *layer.parameters()])) for y in results])


def test_the_layer_under_autocast():
    layer, (x,) = eft.MixtureOfExperts(16, 8, 3, 3), tensors((9, 16), dtype=torch.float32)
    with torch.autocast("cpu"):
        y = layer(x)
    assert y.dtype is torch.bfloat16
    steps = [(z.float(), torch.autograd.grad(z.sum(), [x, *layer.parameters()])) for z in (y, layer(x))]
    torch.testing.assert_close(*steps, rtol=0.05, atol=0.01)
    with pytest.raises(ef.ValueError, match="choices is 4"):
        eft.MixtureOfExperts(16, 8, 3, 4)


ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 4,
    "v_head_dim": 8,
    "head_dim": 4,
}
FAMILIES = {
    "Mixtral": ROUTED | {"num_local_experts": 4},
    "Qwen3Moe": ROUTED | {"num_experts": 4},
    "Olmoe": ROUTED | {"num_experts": 4, "eos_token_id": 0, "hidden_act": "gelu"},
    "DeepseekV3": ROUTED | LATENT | {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0},
}
PLACES = [f"model.layers.{number}.mlp.experts" for number in range(2)]


def runs_of_experts(model):
    with recorded_runs() as runs, torch.no_grad():
        model(TOKENS.to(model.device))
    return [run for run in runs if "mixture_of_experts" in str(run)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_fuse_layers_selects_the_experts(family, device):
    pytest.importorskip("transformers")
    stock = language_model(family, **FAMILIES[family], experts_implementation="eager").to(device, torch.float64)
    ours = copy.deepcopy(stock)
    names = eft.fuse_layers(ours)
    assert (set(PLACES) <= set(names), ours.config._experts_implementation) == (True, "einfuse")
    assert (eft.fuse_layers(ours), len(runs_of_experts(ours))) == ([], 2)
    assert_same_training_step(ours, stock)
    ours = saved_and_loaded(ours)
    assert eft.unfuse_layers(ours) == names
    assert (ours.config._experts_implementation, runs_of_experts(ours)) == (stock.config._experts_implementation, [])


def test_experts_that_einfuse_lacks_run_as_before():
    pytest.importorskip("transformers")
    stock = language_model("Qwen3Moe", **FAMILIES["Qwen3Moe"])
    stock.get_submodule(PLACES[0]).act_fn = torch.nn.Softsign()
    ours = copy.deepcopy(stock)
    assert eft.fuse_layers(ours).left_alone[PLACES[0]] == "its activation is none that einfuse has"
    assert len(runs_of_experts(ours)) == 1
    torch.testing.assert_close(ours(TOKENS).logits, stock(TOKENS).logits)


@pytest.mark.usefixtures("fresh_compiler")
def test_selected_experts_compile_whole():
    pytest.importorskip("transformers")
    model = language_model("Qwen3Moe", **FAMILIES["Qwen3Moe"])
    eft.fuse_layers(model)
    block, (x,) = model.model.layers[0].mlp, tensors((2, 9, 32), dtype=model.dtype)
    checked_report(block, x, learnt=[x, *block.parameters()], fullgraph=True)


def test_the_name_is_registered_whichever_is_imported_first():
    pytest.importorskip("transformers")
    program = "import einfuse.torch, sys; assert 'transformers' not in sys.modules\n"
    program += "from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS as known; print('einfuse' in known)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_takes_grouped_products(device, dynamic):
    def layer(x, gate_up, down, ends):
        gate, up = torch._grouped_mm(x, gate_up.mT, ends).chunk(2, -1)
        return torch._grouped_mm(F.silu(gate) * up, down.mT, ends)

    learnt = [x / 4 for x in tensors((160, 64), (4, 96, 64), (4, 64, 48), dtype=torch.bfloat16, device=device)]
    ends = torch.tensor([16, 16, 104, 160], dtype=torch.int32, device=device)
    if dynamic:
        torch._dynamo.mark_dynamic(learnt[0], 0)
    report = checked_report(layer, *learnt, ends, backend="einfuse", tolerance=0.02)
    assert ["[segments]" in finding.spec for finding in report] == [True] * 6, str(report)
    assert "mul" in fused_steps(report)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_sums_gathered_rows(device, dynamic):
    (rows,), index = tensors((50, 256), trains=False, device=device), torch.arange(2100, device=device) % 99 - 50

    def bags(rows, index):
        return rows[index].view(-1, 3, rows.shape[1]).sum(1).relu()

    with recorded_runs() as runs:
        checked_report(bags, rows, index, backend="einfuse", dynamic=dynamic)
    assert runs == ["einsum"]
