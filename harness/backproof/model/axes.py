"""What the declarations call the axes of a tensor that a case computes."""

from typing import NamedTuple

from backproof.model.case import Case
from backproof.model.options import op_of
from backproof.tensors.arrays import Shape
from backproof.tensors.names import parse, weight_of


class NamedAxis(NamedTuple):
    name: str
    gates: str = ""


def named_axes(case: Case, tensor: str, shape: Shape) -> list[NamedAxis]:
    """One for each axis. Where the op gives no name, it is `axis N`."""
    axes = [NamedAxis(f"axis {number}") for number in range(len(shape))]
    owner, role, name, _ = parse(tensor)
    node = next((node for node in case.nodes if node.name == owner), None)
    # A placement is named after a tensor, and a factored slot after a weight, without its axes.
    factored = role == "slot" and case.initial[weight_of(tensor)].shape != shape
    if node is None or role == "placement" or factored:
        return axes
    op = op_of(node)
    declared = list(op.axes(name))
    if "..." in declared:
        at = declared.index("...")
        declared[at : at + 1] = [axis.name for axis in axes[at:]][: len(shape) - len(declared) + 1]
    if not shape or len(declared) != len(shape):
        return axes
    return [*map(NamedAxis, declared[:-1]), NamedAxis(declared[-1], op.blocks(name))]
