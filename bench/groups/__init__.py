"""The workloads, by group."""

import dataclasses
from collections.abc import Callable, Iterable

from bench.case import Case
from bench.groups import (
    applications,
    contractions,
    experts,
    fusions,
    host,
    layers,
    memory,
    planning,
    products,
    quantized,
    rows,
    training,
)

GROUPS: dict[str, Callable[[], Iterable[Case]]] = {
    "dense": products.dense,
    "layouts": products.layouts,
    "skinny": products.skinny,
    "odd": products.odd,
    "types": products.types,
    "ampere": products.ampere,
    "deepbench": products.deepbench,
    "layers": layers.layers,
    "aligned-to-16": products.aligned_to_16,
    "cost-model": planning.cost_model,
    "cost-model-fusions": planning.cost_model_fusions,
    "batch-invariant": planning.batch_invariant,
    "no-dependent-launch": planning.no_dependent_launch,
    "gelu": fusions.gelu,
    "hardswish": fusions.hardswish,
    "swiglu": fusions.swiglu,
    "softmax": fusions.softmax,
    "layernorm": fusions.layernorm,
    "logsumexp": fusions.logsumexp,
    "cross-entropy": fusions.cross_entropy,
    "norms": rows.norms,
    "chains": rows.chains,
    "selection": rows.selection,
    "dropout": rows.dropout,
    "ampere-rows": fusions.ampere_rows,
    "bert-block": training.bert_block,
    "train-mlp": training.mlp,
    "train-products": training.mlp_products,
    "train-loss": training.loss,
    "grouped": experts.grouped,
    "gathered": experts.gathered,
    "experts": experts.experts,
    "quantized-weights": quantized.weights,
    "block-scaled": quantized.block_scaled,
    "requantized": quantized.requantized,
    "host": host.host,
    "tccg": contractions.tccg,
    "tccg-odd": contractions.tccg_odd,
    "tccg-f64": contractions.tccg_f64,
    "gett": contractions.gett,
    "applications": applications.applications,
    "application-variants": applications.variants,
    "memory": memory.memory,
}


def cases_of(group: str) -> list[Case]:
    return [dataclasses.replace(case, group=group) for case in GROUPS[group]()]
