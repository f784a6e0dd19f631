"""The assignment step of k-means.

A point's squared distance to a centre is |x|^2 - 2 x.c + |c|^2. The first term is the same for every centre.
"""

import einfuse as ef
import numpy as np

POINTS, CENTRES, WIDTH = 2000, 50, 16


def main() -> None:
    generator = np.random.default_rng(0)
    centres = generator.standard_normal((CENTRES, WIDTH))
    points = generator.standard_normal((POINTS, WIDTH))

    norms = np.square(centres).sum(axis=1)
    nearest = ef.einsum("mk,nk->mn", points, centres, epilogue="argmin(norms[n] - 2 * acc, n)", norms=norms)

    np.testing.assert_array_equal(nearest, np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1))
    print(f"einfuse and NumPy agree: the largest cluster has {np.bincount(nearest).max()} points")


if __name__ == "__main__":
    main()
