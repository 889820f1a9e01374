"""The ops that pick rows: `keras.layers.Embedding`, and a composed hierarchical sigmoid."""

from collections.abc import Mapping

import numpy as np

from backproof.ops.vocabulary import Embedding, HSigmoid
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.framework import Forward, Named, keras, ops


def embedding(op: Embedding, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    layer = keras.layers.Embedding(op.rows, op.units, embeddings_initializer="zeros", dtype=dtype)
    layer.build()

    def forward(inputs: Named, weights: Named, _: bool) -> Named:
        indices, table = inputs["indices"], weights["table"]
        if op.padding_index is None:
            return {"y": layer.stateless_call([table], [], indices)[0]}
        # Only the other positions are looked up, so a sparse gradient never lists the padding row.
        real = ops.convert_to_numpy(indices) != op.padding_index
        found = layer.stateless_call([table], [], indices[real])[0]
        y = ops.scatter(np.argwhere(real), found, (*indices.shape, op.units))
        if op.padding_output == "stored":
            y = ops.where(ops.expand_dims(real, -1), y, ops.stop_gradient(table)[op.padding_index])
        return {"y": y}

    return forward


def hsigmoid(op: HSigmoid, dtype: str, inputs: Named, weights: Named, training: bool) -> Named:
    x = inputs["x"]
    visits = _custom_visits(inputs) if op.tree == "custom" else _default_visits(op, inputs)
    samples, nodes, bits = ops.unstack(
        ops.reshape(ops.convert_to_tensor(visits, "int64"), (len(visits), 3)), axis=1
    )
    z = ops.sum(ops.take(x, samples, axis=0) * ops.take(weights["kernel"], nodes, axis=0), -1)
    if op.bias:
        # A product, since picking would make the bias's gradient sparse too.
        z += ops.sum(ops.one_hot(nodes, op.classes - 1, dtype=dtype) * weights["bias"], -1)
    losses = ops.binary_crossentropy(ops.cast(bits, dtype), z, from_logits=True)
    return {"y": ops.expand_dims(ops.segment_sum(losses, samples, x.shape[0]), -1)}


def _default_visits(op: HSigmoid, inputs: Named) -> list[tuple[int, int, int]]:
    """Each (sample, node, bit). The tree is a heap, counted from 1, with the leaves last."""
    visits = []
    for sample, target in enumerate(ops.convert_to_numpy(inputs["target"]).tolist()):
        place = op.classes + target
        while place > 1:
            place, bit = divmod(place, 2)
            visits.append((sample, place - 1, bit))
    return visits


def _custom_visits(inputs: Named) -> list[tuple[int, int, int]]:
    paths, codes = (ops.convert_to_numpy(inputs[port]).tolist() for port in ("path", "codes"))
    return [
        (sample, path[level], codes[sample][level])
        for sample, path in enumerate(paths)
        for level in range([*path, -1].index(-1))
    ]
