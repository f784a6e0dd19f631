"""Top-k retrieval: the passages that score highest for each query, with no matrix of scores in memory."""

import einfuse as ef
import numpy as np

QUERIES, PASSAGES, WIDTH, K = 100, 20_000, 32, 5


def main() -> None:
    generator = np.random.default_rng(0)
    queries = generator.standard_normal((QUERIES, WIDTH))
    passages = generator.standard_normal((PASSAGES, WIDTH))

    epilogue = f"return topk(acc, n, k={K}), argtopk(acc, n, k={K})"
    scores, best = ef.einsum("mk,nk->mn", queries, passages, epilogue=epilogue)

    np.testing.assert_array_equal(best, np.argsort(-queries @ passages.T)[:, :K])
    print(f"einfuse and NumPy agree: passage {best[0, 0]} suits the first query best, with {scores[0, 0]:.1f}")


if __name__ == "__main__":
    main()
