"""Fit a model's nodes to the sizes of a batch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from backproof.generate.authoring import NodeDraft, node
from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.tensors.arrays import Shape, Tensors
from backproof.tensors.names import qualify
from backproof_gen.keras_models.graph import Graph


def fed(graph: Graph, feed: Mapping[str, Any]) -> Tensors:
    """The model's inputs under the names of the ports that read them, and the constants."""
    tensors: Tensors = {}
    for name, draft in graph.nodes.items():
        tensors |= qualify(draft.constants, name, "input")
        for port, value in draft.inputs.items():
            if value.source in feed:
                tensors[f"{name}/input/{port}"] = feed[value.source]
        if draft.lengths:
            tensors[f"{name}/input/lengths"] = np.count_nonzero(feed[draft.lengths], axis=1)
    return tensors


def sized(
    graph: Graph, feed: Tensors
) -> tuple[list[NodeDraft], dict[str, Shape], dict[str, tuple[Shape, float]]]:
    """The nodes for a batch, their outputs' shapes, and each dropout mask's shape and rate."""
    known = {name: value.shape for name, value in fed(graph, feed).items()}
    nodes, masks = [], {}
    for name, draft in graph.nodes.items():
        sources = {port: v.source for port, v in draft.inputs.items() if v.source not in feed}
        x = known.get(sources.get("x", f"{name}/input/x"), ())
        options = {k: v(x) if callable(v) else v for k, v in draft.options.items()}
        if draft.op == "reshape":
            shape = [len(feed["input0"]) if size is None else size for size in options["shape"]]
            options = {"shape": [math.prod(x) // -math.prod(shape) if n < 0 else n for n in shape]}
        nodes.append(node(draft.op, name, sources=sources, **options))
        made = nodes[-1].node
        shapes = node_shapes(made, op_of(made), known)
        known |= qualify(shapes.outputs, name, "output")
        for port, rate in (("mask", "rate"), ("recurrent_mask", "recurrent_dropout")):
            if options.get(rate):
                masks[f"{name}/input/{port}"] = shapes.inputs[port], options[rate]
    return nodes, known, masks
