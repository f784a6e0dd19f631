"""Quantised operands and `quantize`, on arrays of every framework."""

import pickle

import einfuse as ef
import ml_dtypes
import numpy as np
import pytest
from oracle import FORMATS, assert_close, decoded, wide

LINEAR = "mk,nk->mn"
#: The widest gap between neighbouring codes, over the block's greatest magnitude.
GAPS = {"u4": 2 / 15, "i4": 1 / 7, "e2m1": 2 / 4, "u8": 2 / 255, "i8": 1 / 127, "e4m3": 1 / 14, "e5m2": 1 / 7}


def quantized(place, array, format, block):
    if place.name == "cupy" and format in ("e4m3", "e5m2"):
        pytest.skip("CuPy has no FP8 arrays")
    return ef.quantize(place.put(array), format, block=block)


@pytest.mark.parametrize("format", FORMATS)
def test_values_go_to_near_codes(place, normal, format):
    w = normal(7, 100) * np.exp2(np.arange(7, dtype=np.float32) - 3)[:, None]
    weight = quantized(place, w, format, (1, 32))
    values = decoded(weight, place.get)
    greatest = np.abs(np.pad(w, [(0, 0), (0, 28)])).reshape(7, 4, 32).max(-1).repeat(32, 1)[:, :100]
    assert np.all(np.abs(values - w) <= GAPS[format] / 2 * greatest * (1 + 1e-5))
    assert (weight.zeros is not None) == (format in ("u4", "u8"))
    np.testing.assert_array_equal(place.get(weight.dense()), values.astype(np.float32), strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_products_beside_halves(place, normal, format):
    x, w, bias = (array.astype(np.float16) for array in (normal(5, 192), normal(24, 192), normal(24)))
    weight = quantized(place, w, format, (1, 128))
    expected = np.maximum(wide(x) @ wide(decoded(weight, place.get).astype(np.float16)).T + bias, 0)
    for operand in (weight, weight.prepare(), weight.prepare().prepare()):
        y = ef.einsum(LINEAR, place.put(x), operand, epilogue="f32(relu(acc + bias[n]))", bias=place.put(bias))
        assert_close(place.get(y), expected)
    np.testing.assert_array_equal(place.get(weight.prepare().portable().codes), place.get(weight.codes), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("format", FORMATS)
def test_narrow_scales_clip_nothing(normal, format, dtype):
    w = (normal(40, 64) * np.exp2(np.arange(40, dtype=np.float32) - 27)[:, None]).astype(dtype)
    weight = ef.quantize(w, format, block=(1, 64))
    least = 2.0**-24 if dtype == np.float16 else 0
    bound = GAPS[format] / 2 * np.abs(wide(w)).max(1, keepdims=True) * (1 + 2.0**-6) + least
    assert np.all(np.abs(decoded(weight) - wide(w)) <= bound)


@pytest.mark.parametrize("block", [(2, 3, 4), (1, 99, 1), (9, 9, 99)])
def test_blocks_along_every_dimension(normal, block):
    w = normal(3, 5, 10)
    weight = ef.quantize(w.transpose(2, 0, 1).copy().transpose(1, 2, 0), "i8", block=block)
    assert_close(decoded(weight), w, GAPS["i8"] / 2)
    assert_close(ef.einsum("abc,c->ba", weight, w[0, 0]), np.einsum("abc,c->ba", decoded(weight), w[0, 0]))


@pytest.mark.parametrize("format", ["u4", "i4", "u8", "i8", "e4m3", "e5m2"])
def test_a_block_of_zeros(place, format):
    weight = quantized(place, np.repeat(np.float32([[0, 7]]), 128, 1), format, (1, 128))
    assert np.isfinite(place.get(weight.scales)).all()
    assert place.get(ef.einsum(LINEAR, place.put(np.ones((1, 256), np.float16)), weight)).tolist() == [[896]]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_its_block_alone(format, value):
    values = ef.quantize(np.float32([[1, value, 0, 0, 3, 3]]), format, block=(1, 2)).dense()[0]
    assert not np.isfinite(values[:2]).any()
    np.testing.assert_allclose(values[2:], [0, 0, 3, 3], rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_no_values(shape):
    weight = ef.quantize(np.zeros(shape, np.float32), "u4", block=(1, 32)).prepare()
    np.testing.assert_array_equal(
        ef.einsum(LINEAR, np.ones((2, shape[1]), np.float16), weight), np.zeros((2, shape[0]))
    )


def test_both_operands_in_fp8(place, normal):
    x = quantized(place, normal(9, 300), "e4m3", (1, 128))
    w = quantized(place, normal(150, 300), "e4m3", (128, 128))
    assert place.get(ef.einsum(LINEAR, x, w)).dtype == ml_dtypes.bfloat16
    y = place.get(ef.einsum(LINEAR, x, w.prepare(), epilogue="f32(acc)"))
    assert_close(y, decoded(x, place.get) @ decoded(w, place.get).T, 2**-10 if place.on_gpu else 2e-6)


def test_results_of_four_bits(place):
    x = place.put(np.float32([[-9, -8, 0.5, 1.5, 7, 16]]))
    signed, unsigned = ef.einsum("mn->mn", x, epilogue="return i4(acc), u4(acc)")
    np.testing.assert_array_equal(place.get(signed), np.uint8([[0x88, 0x20, 0x77]]), strict=True)
    np.testing.assert_array_equal(place.get(unsigned), np.uint8([[0x00, 0x20, 0xF7]]), strict=True)
    with pytest.raises(ValueError, match="even"):
        ef.einsum("mn->nm", x, epilogue="u4(acc)")


def test_stacks_sums_and_named_calls(normal):
    x, a, b = normal(4, 64), normal(4, 2), normal(6, 2)
    gate, up = (ef.quantize(normal(6, 64), "u4", block=(1, 32)) for _ in range(2))
    first, second = x @ decoded(gate).T, x @ decoded(up).T
    stack = ef.stack([gate.prepare(), up.prepare()])
    assert_close(ef.einsum("mk,gnk->mgn", x, stack, epilogue="acc[g=0] * acc[g=1]"), first * second)
    assert_close(ef.einsum("mk,nk + mr,nr -> mn", x, gate, a, b), first + a @ b.T)
    assert_close(ef.einsum("mk,nk,nr->mr", x, gate, b), first @ b)
    assert_close(ef.linear(x, gate, b[:, 0], activation="relu"), np.maximum(first + b[:, 0], 0))
    assert_close(ef.linear(x, ef.quantize(np.eye(64, dtype=np.float32), "e2m1", block=(1, 32))), x)


def test_a_stack_takes_any_preparation(normal):
    x = normal(4, 64)
    small, large = (ef.quantize(normal(6, 64) * factor, "e2m1", block=(1, 32)) for factor in (1, 100))
    expected = np.stack([x @ decoded(small).T, x @ decoded(large).T])
    for second in (large, large.prepare()):
        assert_close(ef.einsum("mk,gnk->gmn", x, ef.stack([small.prepare(), second])), expected)


def test_a_pickle_is_portable(normal):
    weight = ef.quantize(normal(6, 64), "u4", block=(1, 32))
    loaded = pickle.loads(pickle.dumps(weight.prepare()))
    np.testing.assert_array_equal(loaded.codes, weight.codes)
    np.testing.assert_array_equal(loaded.dense(), weight.dense())


def test_a_mixture_of_quantised_experts(place, normal):
    x, weights = (place.put(array.astype(np.float16)) for array in (normal(9, 64) / 8, normal(9, 2)))
    experts = place.put(np.arange(18).reshape(9, 2) % 3)
    coded = [quantized(place, normal(3, 64, k), "e2m1", (1, 1, 32)) for k in (64, 32)]
    plain = [place.put(decoded(weight, place.get).astype(np.float16)) for weight in coded]
    ours, expected = (ef.mixture_of_experts(x, *pair, experts, weights) for pair in (coded, plain))
    assert_close(place.get(ours), wide(place.get(expected)), 2**-9)


def test_one_plan_takes_other_codes(place, normal):
    x = normal(3, 64)
    first, second = (quantized(place, normal(5, 64), "i4", (1, 32)) for _ in range(2))
    plan = ef.plan(ef.einsum, LINEAR, place.put(x), first)
    assert_close(place.get(plan(place.put(x), second)), x @ decoded(second, place.get).T)
    for other in (second.prepare(), ef.Quantized(second.codes, second.scales, block=(1, 32), format="u4")):
        with pytest.raises((TypeError, ValueError), match="plan"):
            plan(place.put(x), other)


def test_calls_that_differ_only_in_their_coding():
    codes, scales, x = np.full((1, 3), 0xFF, np.uint8), np.float32([[1, 2]]), np.ones((1, 6), np.float32)
    weights = [ef.Quantized(codes, scales, block=(1, n), format=f) for f, n in [("u4", 3), ("u4", 4), ("i4", 4)]]
    assert [ef.einsum(LINEAR, x, weight).item() for weight in weights] == [135, 120, -8]


CODES, SCALES = np.zeros((4, 32), np.uint8), np.ones((4, 2), np.float32)
WEIGHT = ef.Quantized(CODES, SCALES, block=(1, 32), format="u4")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ef.Quantized(CODES, SCALES, block=(1, 32)), ValueError, r"scales has .*\(4, 2\).*\(4, 1\)"),
        (lambda: ef.Quantized(CODES, SCALES, CODES, block=(1, 16)), ValueError, r"zeros has .*\(4, 32\).*\(4, 2\)"),
        (lambda: ef.Quantized(CODES, SCALES, block=16), ValueError, "block is 16"),
        (lambda: ef.Quantized(CODES, SCALES, block=(0, 16)), ValueError, "at least 1"),
        (lambda: ef.Quantized(CODES, SCALES, block=(1, 16), format="nf4"), ValueError, "choose from u4"),
        (lambda: ef.Quantized(CODES, SCALES, block=(1, 16), format="i8"), TypeError, "i8 codes lie in int8"),
        (lambda: ef.Quantized(SCALES, SCALES, block=(1, 1)), TypeError, "codes is float32"),
        (lambda: ef.Quantized(CODES, SCALES.astype(int), block=(1, 16)), TypeError, "scales is int64"),
        (lambda: ef.Quantized(CODES, 0.5, block=(4, 32)), TypeError, "scales must be an array"),
        (lambda: ef.quantize(np.ones([4] * 5), "i8", block=[2] * 5).dense(), ValueError, "blocks cut 5 dimensions"),
        (lambda: ef.quantize(CODES, "u4", block=(1, 32)), TypeError, "real floating"),
        (lambda: ef.quantize(SCALES[:, :1], "u4", block=(1, 32)), ValueError, "even last dimension"),
        (lambda: ef.einsum(LINEAR, np.ones((2, 32), np.float32), WEIGHT), ValueError, "32.*64|64.*32"),
        (lambda: ef.einsum("nk->nk", WEIGHT, epilogue="acc + w[n,k]", w=WEIGHT), TypeError, "(?i)quanti"),
        (lambda: ef.einsum("nk->nk", np.ones((4, 64), np.float32), out=WEIGHT), TypeError, "(?i)quanti"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ef.Error)
