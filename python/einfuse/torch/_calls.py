"""The calls of `einfuse.torch`, which follow autocast and PyTorch's precision setting."""

from einfuse import _signatures
from einfuse.torch._operators import run

einsum = _signatures.public(_signatures.einsum, run, "einfuse.torch")
gemm = _signatures.public(_signatures.gemm, run, "einfuse.torch")
gemm_softmax = _signatures.public(_signatures.gemm_softmax, run, "einfuse.torch")
linear = _signatures.public(_signatures.linear, run, "einfuse.torch")
linear_cross_entropy = _signatures.public(_signatures.linear_cross_entropy, run, "einfuse.torch")
linear_layernorm = _signatures.public(_signatures.linear_layernorm, run, "einfuse.torch")
linear_layernorm_linear = _signatures.public(_signatures.linear_layernorm_linear, run, "einfuse.torch")
mixture_of_experts = _signatures.public(_signatures.mixture_of_experts, run, "einfuse.torch")
