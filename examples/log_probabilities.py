"""Each token's log-probability and the entropy of its distribution, from a language model's last hidden states."""

import einfuse as ef
import numpy as np

TOKENS, WIDTH, VOCABULARY = 40, 64, 5000

SCORE = """
l = log_softmax(acc, n)
return sum(where(index(n) == token[m], acc, 0), n) - logsumexp(acc, n), -sum(exp(l) * l, n)
"""


def main() -> None:
    generator = np.random.default_rng(0)
    hidden = generator.standard_normal((TOKENS, WIDTH), dtype=np.float32)
    head = generator.standard_normal((VOCABULARY, WIDTH), dtype=np.float32) / 4
    tokens = generator.integers(VOCABULARY, size=TOKENS)

    log_probability, entropy = ef.einsum("mk,nk->mn", hidden, head, epilogue=SCORE, token=tokens)

    logits = hidden.astype(np.float64) @ head.T
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    np.testing.assert_allclose(log_probability, logs[np.arange(TOKENS), tokens], rtol=1e-5)
    np.testing.assert_allclose(entropy, -(np.exp(logs) * logs).sum(axis=1), rtol=1e-5)
    print(f"einfuse and NumPy agree: the mean entropy is {entropy.mean():.3f}")


if __name__ == "__main__":
    main()
