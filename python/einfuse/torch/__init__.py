"""einfuse inside PyTorch: the same calls with gradients, autocast, torch.compile and DTensors, and layers of them."""

from einfuse.torch._calls import (
    einsum,
    gemm,
    gemm_softmax,
    linear,
    linear_cross_entropy,
    linear_layernorm,
    linear_layernorm_linear,
    mixture_of_experts,
)
from einfuse.torch._compiler.report import compile_report
from einfuse.torch._models.fusing import fuse_layers, unfuse_layers
from einfuse.torch._modules import MLP, GatedMLP, Linear, LinearCrossEntropy, LinearNorm, MixtureOfExperts
from einfuse.torch._quantized_linear import QuantizedLinear, quantize_layers

__all__ = [
    "MLP",
    "GatedMLP",
    "Linear",
    "LinearCrossEntropy",
    "LinearNorm",
    "MixtureOfExperts",
    "QuantizedLinear",
    "compile_report",
    "einsum",
    "fuse_layers",
    "gemm",
    "gemm_softmax",
    "linear",
    "linear_cross_entropy",
    "linear_layernorm",
    "linear_layernorm_linear",
    "mixture_of_experts",
    "quantize_layers",
    "unfuse_layers",
]
