"""Quantised weights in PyTorch: gradients, the layer, the compiler, graphs and whole models."""

import copy
import io

import pytest
from oracle import FORMATS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

import einfuse as ef
import einfuse.torch as eft
import torch.nn.functional as F
from torch import nn
from torch_cases import DEVICES, needs_gpu
from torch_compiled import checked_report, tensors, values_and_gradients
from torch_models import TOKENS, language_model


def quantized_layer(format="u4", device="cpu", dtype=torch.float32):
    w, bias = tensors((24, 192), (24,), dtype=dtype, device=device)
    return eft.QuantizedLinear.from_quantized(ef.quantize(w, format, block=(1, 64)), bias.detach())


def unordered_layer(device="cpu"):
    generator = torch.Generator().manual_seed(0)
    qweight, qzeros = (torch.randint(2**31, shape, generator=generator).int() for shape in [(24, 24), (3, 3)])
    given = qweight, torch.rand(3, 24, generator=generator) / 8, qzeros, torch.randperm(192, generator=generator) // 64
    return eft.QuantizedLinear.from_quantized(ef.Quantized.from_gptq(*[x.to(device) for x in given]))


def decoded_copy(model):
    """With an `nn.Linear` of the same weight for each quantised layer."""
    plain = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, eft.QuantizedLinear):
            plain.set_submodule(name, stock := nn.Linear(layer.in_features, layer.out_features, layer.bias is not None))
            stock.weight = nn.Parameter(layer.weight.dense().to(next(model.parameters()).dtype), requires_grad=False)
            stock.bias = copy.deepcopy(layer.bias)
    return plain


def assert_same_step(ours, stock, inputs, tolerance=1e-4):
    steps = [values_and_gradients(function, inputs, inputs) for function in (ours, stock)]
    for mine, theirs in zip(*steps, strict=True):
        torch.testing.assert_close(mine, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("format", FORMATS)
def test_gradients_of_all_but_the_weight(format, device):
    weight = quantized_layer(format, device, torch.bfloat16).weight
    assert_same_step(
        lambda x, bias: eft.linear(x, weight, bias, activation="gelu"),
        lambda x, bias: F.gelu(F.linear(x, weight.dense().bfloat16(), bias)),
        tensors((2, 5, 192), (24,), dtype=torch.bfloat16, device=device),
        2**-6,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", [quantized_layer, unordered_layer])
def test_an_adapter_in_one_sum(make, device):
    weight = make(device=device).weight
    assert_same_step(
        lambda x, a, b: eft.einsum("mk,nk + mk,rk,nr -> mn", x, weight, x, a, b, epilogue="tanh(acc / 8)"),
        lambda x, a, b: ((x @ weight.dense().T + x @ a.T @ b.T) / 8).tanh(),
        tensors((5, 192), (4, 192), (24, 4), dtype=torch.float32, device=device),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_through_stacks_and_experts(device):
    x, p, *plain = tensors((6, 64), (6, 2), (3, 64, 64), (3, 64, 32), dtype=torch.float32, device=device)
    coded = [ef.quantize(w, "i4", block=(1, 1, 32)).prepare() for w in plain]
    experts = torch.arange(12, device=device).reshape(6, 2) % 3

    def with_weights(gate_up, down):
        def call(x, p):
            both = eft.einsum("mk,genk->mgen", x, ef.stack([gate_up, gate_up]), epilogue="acc[g=0] * acc[g=1]")
            return both, eft.mixture_of_experts(x, gate_up, down, experts, p)

        return call

    assert_same_step(with_weights(*coded), with_weights(*[w.dense() for w in coded]), [x, p])


def test_scales_have_no_gradient():
    weight, (x,) = quantized_layer("i8").weight, tensors((2, 192), dtype=torch.float32)
    with pytest.raises(ef.Error, match="gradient"):
        eft.linear(x, ef.Quantized(weight.codes, weight.scales.requires_grad_(), block=weight.block)).sum().backward()


@pytest.mark.parametrize("format", FORMATS)
def test_the_state_dict_is_portable(format):
    (w, x), file = tensors((24, 192), (3, 192), dtype=torch.bfloat16), io.BytesIO()
    weight = ef.quantize(w, format, block=(1, 64))
    torch.save((layer := eft.QuantizedLinear.from_quantized(weight)).state_dict(), file)
    saved = torch.load(io.BytesIO(file.getvalue()))
    parts = {name: part for name in ("codes", "scales", "zeros") if (part := getattr(weight, name)) is not None}
    torch.testing.assert_close(dict(saved), parts, rtol=0, atol=0)
    for device in ("cpu", "meta"):
        fresh = eft.QuantizedLinear(192, 24, bias=False, format=format, block=(1, 64), device=device)
        for _ in range(2):
            fresh.load_state_dict(saved, assign=device == "meta")
            assert torch.equal(fresh(x), layer(x))
    torch.testing.assert_close(dict(saved), parts, rtol=0, atol=0)


def test_a_pickle_is_portable_and_a_copy_is_prepared():
    torch.save(layer := quantized_layer(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded.codes, layer.state_dict()["codes"])
    assert torch.equal(loaded.weight.dense(), layer.weight.dense())
    assert torch.equal(copy.deepcopy(layer).codes, layer.codes)


def test_the_order_of_columns_is_saved():
    layer, fresh = unordered_layer(), eft.QuantizedLinear(192, 24, bias=False, block=(1, 64))
    fresh.load_state_dict(layer.state_dict())
    assert torch.equal(fresh.weight.dense(), layer.weight.dense())


def test_a_state_dict_that_does_not_fit():
    layer = quantized_layer("i8")
    with pytest.raises(RuntimeError, match="i8 codes lie in"):
        layer.load_state_dict(quantized_layer("e4m3").state_dict())
    with pytest.raises(RuntimeError, match="size mismatch for scales"):
        eft.QuantizedLinear(192, 24, format="i8").load_state_dict(layer.state_dict())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("format", ["u4", "e4m3"])
def test_moving_a_layer_keeps_its_weight(format, device):
    layer, (x,) = quantized_layer(format), tensors((3, 192), dtype=torch.bfloat16, device=device)
    layer.bias.detach().round_()
    moved = copy.deepcopy(layer).to(device, torch.bfloat16)
    assert torch.equal(moved.weight.dense().cpu(), layer.weight.dense())
    assert moved(x).dtype == moved.bias.dtype == torch.bfloat16
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(layer.to(device)(x.float()), moved(x))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("backend", "make"), [("inductor", quantized_layer), ("aot_eager", unordered_layer)])
def test_compiled_layers(backend, make, device):
    layer = make(device=device)
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for rows in (3, 7):
        assert_same_step(compiled, layer, tensors((rows, 192), dtype=torch.float32, device=device))


@pytest.mark.usefixtures("fresh_compiler")
def test_quantising_within_a_compiled_function():
    weight = ef.quantize(*tensors((24, 256), dtype=torch.float32), "e4m3", block=(128, 128))

    def call(x):
        return eft.linear(ef.quantize(x, "e4m3", block=(1, 128)), weight)

    (x,) = tensors((5, 256), dtype=torch.float32, trains=False)
    assert torch.equal(torch.compile(call, backend="aot_eager", fullgraph=True)(x), call(x))


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_stack_with_ordered_columns():
    plain, ordered = quantized_layer().weight, unordered_layer().weight

    def call(x):
        return eft.einsum("mk,gnk->mgn", x, ef.stack([plain, plain])), eft.einsum("mk,nk->mn", x, ordered)

    assert_same_step(torch.compile(call, backend="aot_eager", fullgraph=True), call, tensors((5, 192)))


@needs_gpu
@pytest.mark.parametrize("make", [quantized_layer, unordered_layer])
def test_in_a_cuda_graph(make):
    layer, (x,) = make(device="cuda").half(), tensors((3, 192), dtype=torch.float16, trains=False, device="cuda")
    layer(x)
    with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    x += 1
    graph.replay()
    assert torch.equal(y, layer(x))


def test_layers_that_stay():
    shared, hooked = nn.Linear(8, 8), nn.Linear(8, 8)
    hooked.register_forward_hook(lambda *_: None)
    layers = {"a": shared, "b": shared, "gate": nn.Linear(8, 2), "odd": nn.Linear(7, 8), "hooked": hooked}
    model = nn.ModuleDict(layers | {"table": nn.Embedding(8, 8), "head": nn.Linear(8, 8)})
    model.head.weight = model.table.weight
    assert eft.quantize_layers(model, "i4", skip=["gat*"]) == ["a", "b"]
    assert model.a is model.b
    assert model.a.bias is shared.bias
    assert eft.quantize_layers(model, "i8", skip="gate") == ["odd"]


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_a_quantised_model(family):
    model = language_model(family).eval()
    assert len(eft.quantize_layers(model, "u4", block=(1, 32))) >= 7
    expected = decoded_copy(model)(TOKENS).logits
    torch.testing.assert_close(model(TOKENS).logits, expected)
    checked_report(lambda: model(TOKENS).logits, learnt=model.parameters(), tolerance=1e-4)
    eft.fuse_layers(model)
    torch.testing.assert_close(model(TOKENS).logits, expected)


def test_lora_trains_over_four_bits():
    peft = pytest.importorskip("peft")
    model = language_model("Llama").eval()
    eft.quantize_layers(model)
    gradients = []
    for base in (decoded_copy(model), model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj", "down_proj"], init_lora_weights=False)
        (adapted := peft.get_peft_model(base, config))(TOKENS, labels=TOKENS).loss.backward()
        gradients.append({name: x.grad for name, x in adapted.named_parameters() if x.requires_grad})
    assert len(gradients[0]) >= 6
    torch.testing.assert_close(*gradients)
