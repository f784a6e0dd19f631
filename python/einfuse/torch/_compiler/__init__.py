"""The back end of `torch.compile`: Inductor, after a pass that makes products and the work after them into einsums.

`region` grows what follows a product, `cut` prints its first steps as a call, `prices` says what that call gains,
and `rewrite` puts it in the graph. `graph_pass` drives them.
"""
