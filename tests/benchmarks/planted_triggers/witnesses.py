"""Short ways to write a witness, and its size."""

from functools import partial

from backproof.generate.authoring import case, node, optimizer, step
from backproof.generate.drawing import Draw

ID = "planted/witness"
CLEAR = Draw(low=0.5)
"""Values that are clear of zero, so that no single term is negligible."""


def size(case):
    """The elements of the initial tensors and of everything that the steps give."""
    given = (case.initial, *(one.tensors for one in case.steps))
    return sum(value.size for tensors in given for value in tensors.values())


def passes(op, *steps, weights=None, layouts=None, **options):
    """A witness of one node. Each step maps input ports to data, and `dy` to the upstream of y."""

    def named(given):
        return {
            f"{op}/upstream/y" if port == "dy" else f"{op}/input/{port}": data
            for port, data in given.items()
        }

    return partial(
        case,
        ID,
        nodes=[node(op, **options)],
        steps=[step(named(given)) for given in steps],
        initial={f"{op}/weight/{name}": data for name, data in (weights or {}).items()},
        strides=named(layouts or {}),
    )


def chain(x, *nodes, **others):
    """A witness of one forward pass. `x` goes to the first node, and `others` to the last."""
    given = {f"{nodes[-1].node.name}/input/{port}": data for port, data in others.items()}
    return partial(
        case, ID, nodes=nodes, steps=[step({f"{nodes[0].node.name}/input/x": x} | given)]
    )


def updates(kind, weight, *gradients, rates=None, layout=None, **options):
    """A witness of one weight, with an update for each gradient."""
    pairs = zip(gradients, rates or [0.5] * len(gradients), strict=True)
    return partial(
        case,
        ID,
        optimizer=optimizer(kind, **options),
        initial={"p/weight/w": weight},
        strides={"p/weight/w": layout} if layout else {},
        steps=[step({"p/grad/w": g}, learning_rate=rate) for g, rate in pairs],
    )
