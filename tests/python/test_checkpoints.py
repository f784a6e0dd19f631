"""The readers of quantised checkpoints, against the formats' own packages or their descriptions."""

import einfuse as ef
import numpy as np
import pytest
from oracle import assert_close

LINEAR = "mk,nk->mn"
#: AWQ's word holds these of 8 neighbouring columns, from its lowest bits on.
AWQ_COLUMNS = [0, 2, 4, 6, 1, 3, 5, 7]


def in_words(numbers, bits=4):
    """Along the last dimension, the first in the lowest bits."""
    fields = numbers.astype(np.uint32).reshape(len(numbers), -1, 32 // bits) % 2**bits
    return (fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


def drawn(features, groups, bits=4):
    """Codes, scales and zero points for 16 outputs, which are their last dimension."""
    generator = np.random.default_rng(1)
    codes, zeros = (generator.integers(2**bits, size=(rows, 16)) for rows in (features, groups))
    return codes, (generator.integers(1, 8, (groups, 16)) / 64).astype(np.float16), zeros


def gptq(codes, scales, zeros, bits=4, version="gptq"):
    """The first version stores each zero point less one."""
    return [in_words(codes.T, bits).T.copy(), scales, in_words(zeros - (version == "gptq"), bits)]


def assert_stands_for(weight, expected, place):
    x = (np.arange(3 * expected.shape[1]).reshape(3, -1) % 7 - 3).astype(np.float16)
    for operand in (weight, weight.prepare()):
        np.testing.assert_array_equal(place.get(operand.dense()), expected)
        assert_close(place.get(ef.einsum(LINEAR, place.put(x), operand, epilogue="f32(acc)")), x @ expected.T)


GROUPS = {
    "plain": lambda k: k // 64,
    "shuffled": lambda k: np.random.default_rng(2).permutation(k) // 64,
    "uneven": lambda k: k * k % 3,
}


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize(("bits", "version"), [(4, "gptq"), (4, "gptq_v2"), (8, "gptq")])
def test_gptq(place, bits, version, groups):
    (codes, scales, zeros), g_idx = drawn(160, 3, bits), GROUPS[groups](np.arange(160)).astype(np.int32)
    tensors = [*gptq(codes, scales, zeros, bits, version), g_idx]
    weight = ef.Quantized.from_gptq(*map(place.put, tensors), checkpoint_format=version)
    assert_stands_for(weight, ((codes - zeros[g_idx]) * scales[g_idx]).T, place)


@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(("zero", "expected"), [(0, 192), (8, -320), (15, -768)])
def test_zero_points_stored_less_one(version, zero, expected):
    tensors = gptq(np.full((128, 8), 3), np.full((1, 8), 0.5, np.float16), np.full((1, 8), zero), 4, version)
    weight = ef.Quantized.from_gptq(*tensors, checkpoint_format=version)
    assert ef.einsum(LINEAR, np.ones((1, 128), np.float16), weight).tolist() == [[expected] * 8]


def test_unordered_groups(place):
    tensors = gptq(np.full((256, 8), 9), np.float16([[1] * 8, [4] * 8]), np.full((2, 8), 8))
    weight = ef.Quantized.from_gptq(*map(place.put, tensors), g_idx=place.put(np.arange(256, dtype=np.int32) % 2))
    x = place.put((np.arange(256) < 128).astype(np.float16)[None])
    assert place.get(ef.einsum(LINEAR, x, weight)).tolist() == [[320] * 8]
    assert place.get(ef.linear(x, weight.prepare())).tolist() == [[320] * 8]
    assert place.get(ef.einsum("mk,gnk->mgn", x, ef.stack([weight, weight]))).tolist() == [[[320] * 8] * 2]


def test_awq(place):
    codes, scales, zeros = drawn(160, 5)
    qweight, qzeros = (in_words(x.reshape(len(x), -1, 8)[..., AWQ_COLUMNS].reshape(x.shape)) for x in (codes, zeros))
    weight = ef.Quantized.from_awq(qweight=place.put(qweight), scales=place.put(scales), qzeros=place.put(qzeros))
    assert_stands_for(weight, ((codes - zeros.repeat(32, 0)) * scales.repeat(32, 0)).T, place)


@pytest.mark.torch
def test_mxfp4_against_transformers():
    torch, mxfp4 = pytest.importorskip("torch"), pytest.importorskip("transformers.integrations.mxfp4")
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(256, (2, 6, 3, 16), generator=generator, dtype=torch.uint8)
    scales = torch.randint(110, 140, (2, 6, 3), generator=generator, dtype=torch.uint8)
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    for table in (scales, scales.view(torch.float8_e8m0fnu)):
        assert torch.equal(ef.Quantized.from_mxfp4(blocks, table).prepare().dense(), expected.cpu())


def compressed(scheme, features=256):
    """The tensors that the package saves for one layer, and the weight that it restores from them."""
    torch, package = pytest.importorskip("torch"), pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.compressors.base import compress_module, decompress_module
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    torch.manual_seed(0)
    model = torch.nn.Sequential(layer := torch.nn.Linear(features, 200, bias=False)).requires_grad_(False)
    weights = package.preset_name_to_scheme(scheme, []).weights if type(scheme) is str else scheme
    groups = {"all": package.QuantizationScheme(targets=["Linear"], weights=weights)}
    package.apply_quantization_config(model, package.QuantizationConfig(config_groups=groups))
    overall = generate_gparam(*layer.weight.aminmax()) if hasattr(layer, "weight_global_scale") else None
    greatest = layer.weight.max() * (1 + torch.rand(layer.weight_scale.shape))
    found = calculate_qparams(-greatest * 0.7, greatest, layer.quantization_scheme.weights, overall)
    for name, value in zip(("scale", "zero_point", "global_scale"), (*found, overall), strict=True):
        if hasattr(layer, f"weight_{name}"):
            getattr(layer, f"weight_{name}").copy_(value)
    compress_module(layer)
    saved = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    decompress_module(layer)
    return saved, layer.weight


@pytest.mark.torch
@pytest.mark.parametrize(
    "scheme",
    [
        *(
            "W4A16",
            "W4A16_ASYM",
            "W8A16",
            "W8A8",
            "FP8",
            "FP8_DYNAMIC",
            "FP8_BLOCK",
            "NVFP4A16",
            "MXFP4A16",
            "MXFP8A16",
        ),
        {"num_bits": 8, "symmetric": False, "strategy": "channel"},
        {"num_bits": 4, "symmetric": False, "strategy": "tensor"},
    ],
    ids=str,
)
def test_against_compressed_tensors(scheme):
    saved, expected = compressed(scheme)
    # The package restores the 4-bit floats and MXFP8 in bf16.
    tolerance = 2**-7 if expected.dtype.itemsize == 2 else 2e-6
    assert_close(ef.Quantized.from_compressed_tensors(**saved).dense().numpy(), expected.double().numpy(), tolerance)


@pytest.mark.torch
@pytest.mark.parametrize("scheme", ["W2A16", "W3A16", "W6A16", "MXFP6A16"])
def test_other_widths_are_refused(scheme):
    with pytest.raises(ValueError, match=r"weight_packed has the shape \(200, \d+\), but must have"):
        ef.Quantized.from_compressed_tensors(**compressed(scheme)[0])


def test_ordered_groups_of_compressed_tensors(place):
    (codes, scales, _), g_idx = drawn(128, 2), GROUPS["shuffled"](np.arange(128)).astype(np.int32)
    tensors = {"weight_packed": in_words(codes.T), "weight_scale": scales.T, "weight_g_idx": g_idx}
    weight = ef.Quantized.from_compressed_tensors(**{name: place.put(x) for name, x in tensors.items()})
    assert_stands_for(weight, ((codes - 8) * scales[g_idx]).T, place)


QWEIGHT, SCALES, QZEROS = gptq(*drawn(384, 2))
READ = ef.Quantized


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: READ.from_gptq(QWEIGHT, SCALES.T, QZEROS), r"scales has the shape \(16, 2\), but must have"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS[:1]), r"qzeros has the shape \(1, 2\), but must have \(2, 2\)"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS), "could be of 192 or 256; give group_size"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS, group_size=128), "scales has 2 groups"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS, np.arange(384)), "g_idx must be from 0 to 1"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS, np.arange(2)), r"g_idx has .* must have \(384,\)"),
        (lambda: READ.from_gptq(QWEIGHT, SCALES, QZEROS, checkpoint_format="marlin"), "'gptq' or 'gptq_v2'"),
        (lambda: READ.from_gptq(SCALES, SCALES, QZEROS), "qweight is float16; it must be int32"),
        (lambda: READ.from_awq(QWEIGHT, SCALES, QZEROS), r"scales has the shape \(2, 16\), but must have \(2, 128\)"),
        (lambda: READ.from_mxfp4(np.zeros((2, 32), np.uint8), np.zeros(2, np.uint8)), r"blocks .* in / 32, 16\)"),
        (lambda: READ.from_mxfp4(np.zeros((2, 16), np.uint8), np.zeros(3, np.uint8)), r"scales .* must have \(2,\)"),
        (lambda: READ.from_compressed_tensors(weight_scale=SCALES), "either weight_packed or weight"),
        (lambda: READ.from_compressed_tensors(QWEIGHT.T, SCALES), r"weight_scale has .* must have \(16, 16\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ef.Error, match=message):
        call()
