"""A query projection with rotary position embedding, in one kernel.

The weight is viewed as (heads, pairs, 2, width), so that the two members of each pair are one small mode, `p`.
"""

import einfuse as ef
import numpy as np

TOKENS, WIDTH, HEADS, PAIRS = 50, 96, 3, 16

ROTATE = """
angle = index(t) * frequency[d]
even = acc[p=0]
odd = acc[p=1]
return even * cos(angle) - odd * sin(angle), even * sin(angle) + odd * cos(angle)
"""


def main() -> None:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((TOKENS, WIDTH), dtype=np.float32)
    weight = generator.standard_normal((HEADS * PAIRS * 2, WIDTH), dtype=np.float32) / WIDTH**0.5
    frequency = 10000 ** -(np.arange(PAIRS, dtype=np.float32) / PAIRS)

    queries = np.empty((HEADS, TOKENS, 2 * PAIRS), np.float32)
    paired = weight.reshape(HEADS, PAIRS, 2, WIDTH)
    halves = (queries[..., 0::2], queries[..., 1::2])
    ef.einsum("tk,hdpk->htdp", x, paired, epilogue=ROTATE, frequency=frequency, out=halves)

    # Rotating a pair is multiplying a complex number by exp(i * angle).
    plain = (x.astype(np.float64) @ weight.T).view(np.complex128).reshape(TOKENS, HEADS, PAIRS)
    turned = plain * np.exp(1j * np.arange(TOKENS)[:, None, None] * frequency)
    expected = turned.view(np.float64).transpose(1, 0, 2)
    np.testing.assert_allclose(queries, expected, rtol=0, atol=2e-5)
    print(f"einfuse and NumPy agree: the largest difference is {np.abs(queries - expected).max():.1e}")


if __name__ == "__main__":
    main()
