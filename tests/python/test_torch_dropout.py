"""Dropout in gradients, layers, checkpoints and graphs."""

import pytest

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

import einfuse.torch as eft
from torch.utils.checkpoint import checkpoint
from torch_cases import DEVICES, needs_gpu

LAYERS = {"mlp": lambda: eft.MLP(16, 8, 40, dropout=0.5), "norm": lambda: eft.LinearNorm(16, 40, dropout=0.5)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_gradient_has_the_mask_of_the_result(is_checkpointed, device):
    x, w = torch.ones(256, 1, device=device), torch.ones(320, 1, device=device)
    c = torch.zeros(256, 320, device=device, requires_grad=True)

    def layer(c):
        seed = torch.randint(1 << 62, (), device=device)
        return eft.einsum("mk,nk->mn", x, w, epilogue="dropout(acc + c[m,n], 0.5, seed)", c=c, seed=seed)

    y = checkpoint(layer, c, use_reentrant=False) if is_checkpointed else layer(c)
    y.sum().backward()
    assert torch.equal(c.grad, y)
    assert y.unique().tolist() == [0, 2]
    assert len(y.unique(dim=0)) == len(y)


def test_the_gradient_of_a_reduced_value():
    x = torch.ones(50, 4, requires_grad=True)
    rows, total = eft.einsum("mn->mn", x, epilogue="dropout(mean(acc, n), 0.5, 1), sum(dropout(max(acc), 0.0, 1))")
    (rows.sum() + total).backward()
    torch.testing.assert_close(x.grad.sum(1), rows + 1 / 50)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_keep_no_mask_and_follow_the_generator(name, device):
    layer, x = LAYERS[name]().to(device), torch.randn(3, 50, 16, device=device, requires_grad=True)
    saved = []
    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: saved.append(kept) or kept, lambda kept: kept):
        first = layer(x)
    assert sum(kept.shape == first.shape for kept in saved) == (name == "norm")  # The norm keeps its argument.
    assert not torch.equal(layer(x), first)
    torch.manual_seed(0)
    assert torch.equal(layer(x), first)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_layer_draws_a_mask_for_each_call(backend):
    layer = LAYERS["mlp"]()
    compiled, x = torch.compile(layer, fullgraph=True, backend=backend), torch.randn(64, 16)
    first, second = compiled(x), compiled(x)
    assert 0.4 < ((first == 0) != (second == 0)).float().mean() < 0.6
    first.sum().backward()
    torch.testing.assert_close(layer.fc2.bias.grad, 2.0 * (first != 0).sum(0))


@needs_gpu
def test_each_replay_of_a_graph_draws_a_new_mask():
    layer, x = LAYERS["mlp"]().cuda(), torch.randn(64, 16, device="cuda")

    def step():
        y = layer(x)
        return y.detach(), *torch.autograd.grad(y.sum(), layer.fc2.bias)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        y, gradient = step()
    masks = []
    for seed in (0, None, 0):
        if seed is not None:
            torch.manual_seed(seed)
        graph.replay()
        masks.append(y != 0)
        torch.testing.assert_close(gradient, 2.0 * masks[-1].sum(0))
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])
