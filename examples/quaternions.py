"""`alpha * (A @ B) + beta * C` over quaternions, written as a real contraction.

A quaternion is a last dimension of 4. A table says how the units multiply, and is one more operand.
"""

import einfuse as ef
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def hamilton(p: Array, q: Array) -> Array:
    """The product of quaternions, element by element."""
    real = p[..., :1] * q[..., :1] - (p[..., 1:] * q[..., 1:]).sum(-1, keepdims=True)
    vector = p[..., :1] * q[..., 1:] + q[..., :1] * p[..., 1:] + np.cross(p[..., 1:], q[..., 1:])
    return np.concatenate([real, vector], axis=-1)


#: TABLE[p, q, r] is component r of unit p times unit q.
TABLE = hamilton(np.eye(4)[:, None], np.eye(4)[None])


def quaternion_gemm(alpha: Array, a: Array, b: Array, beta: Array, c: Array) -> Array:
    # einfuse picks the order: the small operands fold into B or A, which leaves one large product.
    result: Array = ef.einsum("s,mnq,sqr->mnr", beta, c, TABLE)
    ef.einsum("s,mkp,knq,pqt,str->mnr", alpha, a, b, TABLE, TABLE, epilogue="acc + c[m,n,r]", c=result, out=result)
    return result


def main() -> None:
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-20, 21, (*shape, 4)).astype(float) for shape in [(29, 40), (40, 13), (29, 13)])
    alpha, beta = np.array([2.25, 0, -1, 0.5]), np.array([-1.25, 1, 0, 2])

    expected = hamilton(alpha, hamilton(a[:, :, None], b[None]).sum(1)) + hamilton(beta, c)
    np.testing.assert_array_equal(quaternion_gemm(alpha, a, b, beta, c), expected)
    print("einfuse and NumPy agree exactly")


if __name__ == "__main__":
    main()
