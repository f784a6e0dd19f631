"""uniform and dropout."""

import einfuse as ef
import numpy as np
import pytest
from oracle import assert_close, philox, uniform

ONES = np.ones((256, 320), np.float32)


def numbers(seed, *shape):
    return ef.einsum("...->...", np.broadcast_to(np.float32(0), shape), epilogue="uniform(seed)", seed=seed)


def test_the_oracle_gives_the_published_answers():
    """From the known-answer vectors of Random123."""
    assert philox(0, 0) == (0xFF1DAE59, 0x6CD10DF2)
    assert philox(2**64 - 1, 2**32 - 1) == (0x2C3F628B, 0xAB4FD7AD)
    assert philox(0x85A308D3243F6A88, 0x13198A2E) == (0xDD7CE038, 0xF62A4C12)


@pytest.mark.parametrize("seed", [0, 7, 2**32, -1, 2**63 - 1])
def test_uniform_follows_its_definition(place, seed):
    x = place.put(np.zeros((3, 5, 9), "f"))
    for given in (seed, place.put(np.array(seed))):
        y = ef.einsum("bmn->bmn", x, epilogue="uniform(seed)", seed=given)
        np.testing.assert_array_equal(place.get(y), uniform(seed, (3, 5, 9)))


def test_numbers_do_not_depend_on_extents():
    np.testing.assert_array_equal(numbers(1, 4, 7, 9)[:2, :3, :5], numbers(1, 2, 3, 5))
    assert numbers(1) == numbers(1, 2, 2)[0, 0]


def test_numbers_are_even_and_unrelated():
    u = np.stack([numbers(seed, 16, 128, 128) for seed in (0, 1, 2**32, 2**32 + 1)]).astype(float)
    counts = np.bincount((u.ravel() * 256).astype(int), minlength=256)
    assert len(counts) == 256
    assert 180 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 340  # Chi-squared, within four deviations.
    for axis in range(u.ndim):
        assert abs(np.corrcoef(u.ravel(), np.roll(u, 1, axis).ravel())[0, 1]) < 4 / u.size**0.5


@pytest.mark.parametrize("p", [0, 0.1, 0.5, 1])
def test_dropout(place, p):
    y = place.get(ef.einsum("mn->mn", place.put(ONES), epilogue="dropout(acc, p, 3)", p=p))
    assert_close(y, (uniform(3, ONES.shape) >= np.float32(p)) / (1 - p if p < 1 else 1))


@pytest.mark.parametrize("p", [-0.1, 1.5, float("nan")])
def test_a_bad_probability(p):
    out = ef.einsum("mn->mn", ONES, epilogue="dropout(acc, p, 3)", p=0.0)
    with pytest.raises(ValueError, match=r"p is .*from 0 to 1"):
        ef.einsum("mn->mn", ONES, epilogue="dropout(acc, p, 3)", p=p, out=out)
    assert (out == 1).all()
    assert np.isnan(ef.einsum("mn->mn", ONES, epilogue="dropout(acc, p * 1, 3)", p=p)).all()


@pytest.mark.parametrize(
    ("epilogue", "error", "message"),
    [
        ("dropout(acc, 2, 0)", ValueError, "is 2; it must be from 0 to 1"),
        ("dropout(acc, acc, 0)", ValueError, "probability of dropout must be a scalar"),
        ("dropout(acc, 0.5)", ValueError, "takes 3 arguments"),
        ("uniform(0.5)", TypeError, "must be an integer"),
        ("uniform(index(m))", ValueError, "seed of uniform must be a scalar"),
    ],
)
def test_errors(epilogue, error, message):
    with pytest.raises(error, match=message):
        ef.einsum("mn->mn", ONES, epilogue=epilogue)
