"""Say which slope a leaky ReLU has at 0, in a case where that matters."""

import keras
from msgspec.structs import replace

from backproof.model.case import Case
from backproof.model.spec import Node
from backproof.tensors.arrays import Tensors


def with_slopes_at_zero(case: Case, computed: dict[int, Tensors]) -> Case:
    """Blank inputs and zero biases give arguments of exactly 0, where frameworks differ.

    Without any, the option stays open, and backends of either kind can run the case.
    """
    side = "right" if keras.backend.backend() == "jax" else "left"

    def settled(node: Node) -> Node:
        if node.op != "activation" or node.options["function"] != "leaky_relu":
            return node
        if all(tensors[f"{node.name}/output/y"].all() for tensors in computed.values()):
            return node
        return replace(node, options=node.options | {"slope_at_zero": side})

    return replace(case, nodes=tuple(map(settled, case.nodes)))
