"""Fuses the layers of a model that einfuse did not define.

`probe` runs a layer's `forward` on symbols, `matching` says which of the `forms` its steps amount to, and `recipe`
checks the finding and keeps it. A layer that is nothing but one form then calls that form. Any other runs its own
`forward` on an `overlay` whose linear layers give `lazy` tensors, as does a language model for its `loss`.
"""
