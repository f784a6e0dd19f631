"""One slab of rows of a summed cross-entropy: their losses, and the gradient of their product."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einfuse._request import Request
from einfuse.torch._einsum import Einsum, Settings

#: Capped logits' exponentials stay in the slab as they are, so that each still tells what its logit was. With a larger
#: cap they would leave the range of bf16.
_LARGEST_CAP = 64


class LossOptions(NamedTuple):
    """Those of `linear_cross_entropy` that are numbers. Each is off at its default."""

    softcap: float = 0.0
    temperature: float = 1.0
    label_smoothing: float = 0.0
    z_loss: float = 0.0

    @staticmethod
    def of(request: Request) -> "LossOptions":
        return LossOptions(*(request.attributes.get(name) or off for name, off in LossOptions._field_defaults.items()))

    def suit_slabs(self) -> bool:
        return self.softcap <= _LARGEST_CAP


def _einsum(spec: str, operands: list[Tensor], epilogue: str, inputs: Mapping[str, Any], settings: Settings) -> Einsum:
    """With those of the inputs that the epilogue names."""
    return Einsum(spec, operands, epilogue, {name: x for name, x in inputs.items() if name in epilogue}, settings)


def write_plain(
    slab: Tensor, losses: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, settings: Settings
) -> None:
    logits = "acc" if bias is None else "acc + bias[n]"
    epilogue = f"z = {logits}; return softmax(z, n), logsumexp(z, n) - sum(where(index(n) == target[m], z, 0.0), n)"
    _einsum("mk,nk->mn", [x, weight], epilogue, {"bias": bias, "target": target}, settings).write(slab, losses)
    # The target's probability less 1 comes from the loss: in the slab's type the difference would cancel.
    slab.scatter_(1, target.clamp(0, len(weight) - 1)[:, None], torch.expm1(-losses[:, None]).to(slab.dtype))


def write_with_options(
    slab: Tensor,
    losses: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    settings: Settings,
    options: LossOptions,
    by_class: Tensor | None,
) -> None:
    """`losses` has a second row for the logsumexps. One more pass turns the slab into the gradient."""
    rows, totals = losses
    gaps, spreads = torch.empty_like(losses)
    inputs = {"bias": bias, "target": target, "by_class": by_class, **options._asdict()}
    each = "1.0" if by_class is None else "by_class[n]"

    text = "z = (acc" + ("" if bias is None else " + bias[n]") + ") * (1 / temperature)\n"
    if options.softcap:
        text += "z = softcap * tanh(z * (1 / softcap))\n"
    text += f"total = logsumexp(z, n); return {'exp(z)' if options.softcap else 'softmax(z, n)'}, total, "
    text += "total - sum(where(index(n) == target[m], z, 0.0), n)"
    results = [slab, totals, gaps]
    if options.label_smoothing:
        text += f", mean({each} * z, n)"
        results.append(spreads)
    _einsum("mk,nk->mn", [x, weight], text, inputs, settings).write(*results)

    pull = 1 - options.label_smoothing
    pulls = (
        torch.full_like(gaps, pull) if by_class is None else pull * by_class[target.clamp(0, len(weight) - 1)].to(gaps)
    )
    extras = 2 * options.z_loss * totals
    torch.addcmul(options.z_loss * totals.square(), pulls, gaps, out=rows)
    if options.label_smoothing:
        mean = 1 if by_class is None else by_class.to(gaps).mean()
        extras += options.label_smoothing * mean
        rows += options.label_smoothing * (totals * mean - spreads)

    factors = (pulls + extras) * (torch.exp(-totals) if options.softcap else 1)
    at_targets = pulls * torch.expm1(-gaps) + extras * torch.exp(-gaps)
    text = "p = slab[m,n]; d = where(index(n) == target[m], at_targets[m], factors[m] * p)\n"
    if options.label_smoothing:
        text += f"d = d - label_smoothing / extent(n) * {each}\n"
    if options.softcap:
        text += "t = clamp(log(p) * (1 / softcap), -1, 1); d = d * (1 - t * t)\n"
    inputs |= {"slab": slab, "factors": factors, "at_targets": at_targets}
    lender = gaps.new_empty(()).expand(slab.shape)  # It lends the epilogue its modes and its type.
    _einsum("mn->mn", [lender], text + "d * (1 / temperature)", inputs, settings).write(slab)
