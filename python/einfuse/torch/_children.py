"""Whether a layer may read its children's parameters and skip calling them. Every forward pass asks anew.

Adapters, offloading and tensor parallelism all change a child after the layer is made, and none of them tells it.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.modules import module as _hooks

#: Tracers put the last two in place of the first two.
_ORDINARY_CLASSES = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)


def is_intercepted(module: nn.Module) -> bool:
    """Whether calling it runs more than its class's `forward`."""
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    # The compiler guards against a later `forward` only if the attribute is read.
    return "forward" in module.__dict__ or module.forward.__func__ is not type(module).forward


def is_plain(child: Any, kind: type) -> bool:
    """A subclass, such as an adapter or a parametrised or quantised layer, does more than its parameters show."""
    return type(child) is kind and not is_intercepted(child)


def parameter_of(module: nn.Module, name: str) -> Any:
    """The attribute. Reading a parameter as one takes longer than all the checks here."""
    parameters = module._parameters
    return parameters[name] if name in parameters and name not in module.__dict__ else getattr(module, name)


def are_calls_observed() -> bool:
    """Whether a hook hears the call of every module."""
    forward = len(_hooks._global_forward_hooks) + len(_hooks._global_forward_pre_hooks)
    return forward + len(_hooks._global_backward_hooks) + len(_hooks._global_backward_pre_hooks) > 0


def _is_ordinary_dtensor(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and type(tensor) is module.DTensor and type(tensor._local_tensor) in _ORDINARY_CLASSES


def can_read(tensors: Sequence[Any]) -> bool:
    """Whether einfuse's calls mean the same for these as PyTorch's. Any other subclass may redefine `linear`."""
    for tensor in tensors:
        if type(tensor) in _ORDINARY_CLASSES:
            if tensor.is_nested or tensor.layout is not torch.strided:
                return False
        elif isinstance(tensor, Tensor) and not _is_ordinary_dtensor(tensor):
            return False
    return not torch.jit.is_tracing()
