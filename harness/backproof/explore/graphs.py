"""Draw a case of an op: its neighbours in a small graph, and its steps."""

from functools import cache, partial

from msgspec.structs import asdict

from backproof.explore.choices import REQUIRED, Picker
from backproof.explore.dice import Dice
from backproof.explore.nodes import Drawn, Fit, draw_node, main_input
from backproof.explore.options import draw_options
from backproof.explore.outline import Given, Kind, Outline
from backproof.explore.updates import draw_rates, with_masters
from backproof.model.spec import Optimizer, Spec, StepSpec
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.ops.declaration import defaults
from backproof.system.errors import InvalidCase
from backproof.tensors.names import qualify

NEIGHBOUR = 0.25
"""The chance of a node before the op, and that of one after it."""
AGAIN = 40
"""Is added to the `frequency` of the op itself."""
_LABELS: dict[str, Kind] = {"signed": "signed", "positive": "bounded", "one_hot": "one_hot"}


def draw_graph(picker: Picker, kind: str, half: bool) -> Outline:
    nodes = _nodes(picker, kind)
    count = picker.number("steps", _steps, 0.4, 1)
    other = _varied(picker, kind, nodes) if count > 1 else nodes
    weights = {k: v for n in nodes for k, v in qualify(n.given_weights(), n.name, "weight").items()}
    ports = [(n.op.inputs[port].kind, port in n.sources) for n in nodes for port in n.op.carries]
    carry = count > 1 and ("real", False) in ports and picker.flag("carry", 0.5)
    inference = picker.among("inference", ("all", "first", "last")[: 1 + 2 * (count > 1)], 0.15)
    loss = picker.among("loss", list(LOSSES), 0.06) if nodes[-1].shapes.outputs["y"] else None
    optimizer = _optimizer(picker, 0.4 if count > 1 else 0.03) if weights else None
    accumulates = bool(weights) and count > 1 and picker.flag("accumulate", 0.15)
    rates = draw_rates(picker, count, accumulates) if optimizer else [None] * count
    inferring = {"all": [*range(count)], "first": [0], "last": [count - 1]}.get(inference, [])
    specs = [
        StepSpec(
            mode="infer" if number in inferring else "train",
            learning_rate=None if number in inferring else rate,
            carry=carry and number > 0,
            accumulate=accumulates and not number,
        )
        for number, rate in enumerate(rates)
    ]
    steps = [
        _step(picker, other if n % 2 else nodes, spec, n, loss) for n, spec in enumerate(specs)
    ]
    variables = [*weights, *(k for n in nodes for k in qualify(_real(n), n.name, "input"))]
    frozen = picker.among("frozen", variables, 0.12) if variables[1:] else None
    spec = Spec(
        id="",
        nodes=tuple(drawn.node for drawn in nodes),
        loss=loss,
        optimizer=optimizer,
        steps=tuple(specs),
        frozen=(frozen,) if frozen else (),
        shared=len(nodes) > 1 and picker.flag("shared", 0.3),
    )
    initial = with_masters(picker, weights, half and bool(optimizer), spec.frozen)
    return Outline(spec, initial, steps, max(sum(n.computed for n in g) for g in (nodes, other)))


def _optimizer(picker: Picker, chance: float) -> Optimizer | None:
    kind = picker.among("optimizer", _plain_rules(), chance)
    return Optimizer(kind, asdict(draw_options(picker, kind, "optimizer."))) if kind else None


def _steps(dice: Dice) -> int:
    return dice.among((2, 2, 2, 3, 3, 4, 5)) if dice.chance(0.85) else dice.between(6, 12)


def _real(node: Drawn) -> dict[str, Given]:
    return {k: v for k, v in node.given_inputs().items() if node.op.inputs[k].differentiable}


@cache
def _plain_rules() -> list[str]:
    """The optimizers that need no option, which are the least likely to go wrong themselves."""
    return [k for k, rule in OPTIMIZERS.items() if REQUIRED not in defaults(rule).values()]


@cache
def _neighbours(own: str) -> list[str]:
    """Compilers also fold an op into another of its kind."""
    weights = {kind: op.frequency + AGAIN * (kind == own) for kind, op in OPS.items()}
    return [kind for kind in OPS if main_input(OPS[kind]) for _ in range(weights[kind])]


def _nodes(picker: Picker, kind: str) -> list[Drawn]:
    nodes = [draw_node(picker, kind, kind)]
    for name in ("before", "after", "last"):
        fits = {"before": main_input(OPS[kind]), "last": nodes[-1].name == "after"}.get(name, True)
        if fits:
            wanted = picker.dice is not None and picker.dice.chance(NEIGHBOUR)
            nodes = picker.attempt(15, partial(_extended, picker, nodes, kind, name, wanted))
    return nodes


def _extended(picker: Picker, nodes: list[Drawn], own: str, name: str, wanted: bool) -> list[Drawn]:
    """A node may be handed values outside its domain. That draw then has no right answer."""
    if not (kind := picker.among(name, _neighbours(own), wanted)):
        return nodes
    first, last = nodes[0], nodes[-1]
    if name == "before":
        port = main_input(first.op) or ""
        fit = Fit("y", first.shapes.inputs[port])
        node = picker.attempt(4, partial(draw_node, picker, name, kind, fit))
        first.sources = {port: f"{name}/output/y"}
        return [node, *nodes]

    fit = Fit(main_input(OPS[kind]) or "", last.shapes.outputs["y"])
    node = picker.attempt(4, partial(draw_node, picker, name, kind, fit))
    node.sources = {fit.port: f"{last.name}/output/y"}
    for port in _real(node).keys() - node.op.real_ranges().keys() - node.op.carries.keys():
        alike = [n.name for n in nodes if n.shapes.outputs["y"] == node.shapes.inputs[port]]
        if len(_real(node)) == 1 and (source := picker.among(f"{name}.reads", alike, 0.4)):
            node.sources[port] = f"{source}/output/y"
    return [*nodes, node]


def _varied(picker: Picker, kind: str, nodes: list[Drawn]) -> list[Drawn]:
    """The nodes in every other step, where one size may be another."""
    sizes = [k for k, v in picker.offered.items() if v.is_size and not picker.limits.on(k)]
    sizes = [k for k in sizes if k not in picker.limits.equal and picker.picked[k] != ()]

    wanted = picker.dice is not None and picker.dice.chance(0.4)

    def once() -> list[Drawn]:
        if not (name := picker.among("varying", sizes, wanted)):
            return nodes
        size, old = picker.size("varied"), picker.picked[name]
        given = picker.values | {name: (size, *old[1:]) if isinstance(old, tuple) else size}
        other = _nodes(Picker(given, picker.limits, None), kind)
        if [(n.node, n.shapes.weights) for n in other] != [
            (n.node, n.shapes.weights) for n in nodes
        ]:
            raise InvalidCase(f"{name} cannot change between steps")
        return other

    return picker.attempt(10, once)


def _step(
    picker: Picker, nodes: list[Drawn], step: StepSpec, number: int, loss: str | None
) -> dict[str, Given]:
    tensors: dict[str, Given] = {}
    for node in nodes:
        carried = {
            port
            for port in node.op.carries
            if (step.carry if node.op.inputs[port].kind != "state" else number and _runs_on(picker))
        }
        inputs = {k: v for k, v in node.given_inputs().items() if k not in carried}
        tensors |= qualify(inputs, node.name, "input")
    if step.mode == "train":
        last = nodes[-1]
        outputs = [name for name in last.shapes.outputs if last.op.outputs[name].differentiable]
        only = picker.among("upstream", outputs, 0.3) if outputs[1:] else None
        seeded = [name for name in outputs if only in (None, name) and not (loss and name == "y")]
        tensors |= {f"{last.name}/upstream/{k}": Given(last.shapes.outputs[k]) for k in seeded}
        if loss:
            kind = _LABELS[LOSSES[loss].label]
            tensors["label"] = Given(last.shapes.outputs["y"], kind)
    return tensors


def _runs_on(picker: Picker) -> bool:
    """Whether a state that is always carried is left so, and not given anew in each step."""
    return not picker.flag("reloaded", 0.3)
