"""Runs functions and models through the back end's pass, and compares them with eager mode."""

import einfuse.torch as eft
import torch
from einfuse.torch._compiler.graph_pass import fuse_losses, fuse_products, multiply_patches
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.utils._pytree import tree_leaves


def tensors(*shapes, dtype=torch.float64, trains=True, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(shape, generator=generator) / 2).to(device, dtype).requires_grad_(trains) for shape in shapes]


def _interpreted(module, inputs):
    fuse_products(module.graph)
    view_to_reshape(module)
    module.graph.lint()
    module.recompile()
    return torch._functorch.aot_autograd.make_boxed_func(module)


def pass_alone(module, inputs):
    """Inductor's graphs and the pass, with no C++ to compile."""
    multiply_patches(module)
    fuse_losses(module)
    partition = min_cut_rematerialization_partition
    return aot_autograd(fw_compiler=_interpreted, decompositions=select_decomp_table(), partition_fn=partition)(
        module, inputs
    )


def values_and_gradients(function, arguments, learnt):
    results = [x for x in tree_leaves(function(*arguments)) if isinstance(x, torch.Tensor)]
    generator = torch.Generator().manual_seed(1)
    trained = [x for x in results if x.requires_grad]
    if not trained:
        return results
    upstream = [torch.randn(x.shape, generator=generator).to(x) for x in trained]
    return [*results, *torch.autograd.grad(trained, learnt, upstream, materialize_grads=True)]


def checked_report(function, *arguments, learnt=None, backend=pass_alone, tolerance=None, **settings):
    """Fails unless the compiled function gives eager mode's results and gradients, and the pass met no error."""
    learnt = [x for x in arguments if getattr(x, "requires_grad", False)] if learnt is None else list(learnt)
    with eft.compile_report() as report:
        ours = values_and_gradients(torch.compile(function, backend=backend, **settings), arguments, learnt)
    stock = values_and_gradients(function, arguments, learnt)
    torch.testing.assert_close(ours, stock, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert "Error: " not in str(report), str(report)
    return report


def fused_steps(report):
    return {step for finding in report for step in finding.steps}
