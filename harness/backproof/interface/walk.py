"""The step loop and the walk through the graph, for tensors of any type."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeAlias

from backproof.interface.updater import Updater
from backproof.model.case import Case, Step, carried_ports
from backproof.model.spec import Node
from backproof.system.errors import Malformed
from backproof.tensors.names import is_debug, qualify, select, state_name

Named: TypeAlias = dict[str, Any]
Passes: TypeAlias = Callable[[Step, Named, Named], tuple[Named, Named]]
"""Takes a step, the weights and the carried inputs. Returns the tensors of both passes, and the
gradients for the optimizer under their weights' names."""


def run_steps(case: Case, passes: Passes, updater: Updater | None) -> Iterator[Named]:
    weights, tensors = case.weights, dict[str, Any]()
    for step in case.steps:
        if case.nodes:
            tensors, gradients = passes(step, weights, carried(case, step, tensors))
        else:
            tensors, gradients = {}, case.gradients(step)
        if updater and step.learning_rate is not None:
            state = updater.step(gradients, step.learning_rate)
            expect_mapping(state, f"step() of {type(updater).__name__}", "states by weight")
            tensors |= {name: value for name, value in state.items() if is_debug(name)}
            state = {name: parts for name, parts in state.items() if not is_debug(name)}
            for name, parts in state.items():
                expect_mapping(parts, f"step(), for {name},", "`weight` and any slots")
                tensors |= {state_name(name, part): value for part, value in parts.items()}
            frozen = {name: value for name, value in weights.items() if name in case.frozen}
            weights = {name: parts["weight"] for name, parts in state.items()} | frozen
            tensors |= frozen
        yield tensors


def optimizer_steps(case: Case, updater: Updater) -> Iterator[Named]:
    """The steps of a case that gives its gradients, and so has no passes."""
    return run_steps(case, lambda *_: ({}, {}), updater)


class Accumulator:
    """Holds the weights' gradients from a step that accumulates until the next."""

    def __init__(self, add: Callable[[Any, Any], Any]) -> None:
        self.add, self.held = add, dict[str, Any]()

    def total(self, step: Step, gradients: Named) -> Named:
        sums = {k: self.add(self.held[k], v) if k in self.held else v for k, v in gradients.items()}
        self.held = sums if step.accumulate else {}
        return sums


def tied_weights(case: Case, weights: Named, transpose: Callable[[Any], Any]) -> Named:
    """The weights that stand for others, as their nodes take them."""
    return {
        name: transpose(weights[tie.weight]) if tie.transposed else weights[tie.weight]
        for name, tie in case.tied.items()
    }


def within(
    steps: Iterator[Mapping[str, Any]], *scopes: Callable[[], AbstractContextManager[Any]]
) -> Iterator[Mapping[str, Any]]:
    """Compute each step in these scopes. None outlasts a yield, which would affect the caller."""
    while True:
        with ExitStack() as stack:
            for scope in scopes:
                stack.enter_context(scope())
            tensors = next(steps, None)
        if tensors is None:
            return
        yield tensors


def carried(case: Case, step: Step, previous: Mapping[str, Any]) -> Named:
    """The inputs of a step that the previous step's outputs fill."""
    ports = carried_ports(case, step)
    return {f"{node.name}/input/{port}": previous[output] for node, port, output in ports}


def forward_pass(
    case: Case, given: Named, apply: Callable[[Node, Named, Named], Mapping[str, Any]]
) -> Named:
    """Call `apply(node, inputs, weights)` on each node, and return all their outputs."""
    outputs: Named = {}
    for node in case.nodes:
        inputs = select(given, node.name, "input")
        inputs |= {port: outputs[source] for port, source in node.sources.items()}
        found = apply(node, inputs, select(given, node.name, "weight"))
        outputs |= qualify(found, node.name, "output")
    return outputs


def expect_mapping(value: object, method: str, contents: str) -> None:
    if not isinstance(value, Mapping):
        raise Malformed(f"{method} must return a mapping of {contents}, not {type(value).__name__}")
