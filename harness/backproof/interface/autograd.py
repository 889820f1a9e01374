"""A backend for a framework with autograd: the whole graph is one function of native tensors."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from backproof.interface.tables import TableBackend, entry, updater_for
from backproof.interface.walk import Accumulator, Named, forward_pass, run_steps, tied_weights
from backproof.model.case import Case, Step, passed_on
from backproof.model.gradients import unneeded
from backproof.model.spec import Node, declaration_of
from backproof.system.errors import Malformed, Unsupported
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import numpy_dtype
from backproof.tensors.names import gradient_of, is_debug, parse, role_of, weight_of, with_role


class AutogradBackend(TableBackend):
    """Fill in the three tables and three methods. All of them work on the framework's tensors.

    An op is `function(node, training, **tensors)`, which takes the node's inputs and weights by
    name and returns `y`, or several outputs by name. A loss is `function(y, label)`.
    """

    @abstractmethod
    def to_native(self, array: Array) -> Any:
        """A tensor of the framework with the array's values and dtype."""

    @abstractmethod
    def to_numpy(self, tensor: Any) -> Array:
        """The tensor's values, in any floating-point dtype that holds them exactly."""

    def vjp(
        self, function: Callable[[Named], Named], primals: Named, upstream: Named
    ) -> tuple[Named, Named]:
        """Return `function(primals)`, and the gradient of each primal under its name.

        `upstream` has the gradients of some of the outputs. Those of the others are zero.
        """
        raise Unsupported("no vjp")

    def compile(self, function: Callable[[Named], Named]) -> Callable[[Named], Named]:
        """Override this to compile both passes of a step, which take and return tensors by name."""
        return function

    def lay_out(self, tensor: Any, layout: str | None, gradient_layout: str | None) -> Any:
        """Override this if tensors have strides: an identity that hands on a node's output in one
        layout, and hands back its gradient in another. None leaves either as it is."""
        return tensor

    def transpose(self, matrix: Any) -> Any:
        """For a tied weight that a node takes transposed. Gradients must flow through it."""
        return matrix.T

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if case.mesh:
            raise Unsupported("no sharding")
        native = native_case(case, lambda _, array: self.to_native(array))
        for tensors in native_steps(self, native, dtype):
            yield {k: v if role_of(k) == "grad" else self.to_numpy(v) for k, v in tensors.items()}


def native_case(case: Case, convert: Callable[[str, Array], Any]) -> Case:
    """A given sparse gradient stays in NumPy, where `SparseRows.dense` works."""

    def converted(tensors: Named) -> Named:
        sparse = {weight_of(name) for name in tensors if role_of(name) == "rows"}
        return {k: v if weight_of(k) in sparse else convert(k, v) for k, v in tensors.items()}

    steps = tuple(replace(step, tensors=converted(step.tensors)) for step in case.steps)
    return replace(case, initial=converted(case.initial), steps=steps)


def native_steps(backend: AutogradBackend, case: Case, dtype: str) -> Iterator[Named]:
    """Run a case whose arrays are the framework's own. What it yields is too, but for `grad`."""
    trains = backend.scope == "training"
    functions = {node.name: entry(backend.ops, node.op, "op") for node in case.nodes}
    loss = entry(backend.losses, case.loss, "loss") if case.loss and trains else None
    ports = {node.name: declaration_of(node).inputs for node in case.nodes}
    between, accumulator = passed_on(case), Accumulator(backend.accumulate)

    def apply(training: bool, node: Node, inputs: Named, weights: Named) -> Mapping[str, Any]:
        found = functions[node.name](node, training, **inputs, **weights)
        outputs = found if isinstance(found, Mapping) else {"y": found}
        declared = declaration_of(node).outputs
        if {port for port in outputs if not is_debug(port)} != declared.keys():
            raise Malformed(f"{node.op} must return {list(declared)}, not {list(outputs)}")
        return {port: hand_on(f"{node.name}/output/{port}", v) for port, v in outputs.items()}

    def hand_on(name: str, tensor: Any) -> Any:
        layouts = case.strides.get(name), case.strides.get(with_role(name, "upstream"))
        return backend.lay_out(tensor, *layouts) if name in between and any(layouts) else tensor

    def forward(training: bool, given: Named) -> Named:
        tied = tied_weights(case, given, backend.transpose)
        outputs = forward_pass(case, given | tied, partial(apply, training))
        if loss and "label" in given:
            outputs["loss"] = loss(outputs[f"{case.nodes[-1].name}/output/y"], given["label"])
        return outputs

    def both_passes(variables: tuple[str, ...], given: Named) -> Named:
        upstream = {with_role(k, "output"): v for k, v in given.items() if role_of(k) == "upstream"}
        if "label" in given:
            upstream["loss"] = backend.to_native(np.ones((), numpy_dtype(dtype)))
        primals = {name: given[name] for name in variables}
        outputs, found = backend.vjp(lambda moved: forward(True, given | moved), primals, upstream)
        if not isinstance(found, Mapping) or found.keys() != primals.keys():
            raise Malformed(
                "vjp() must return the outputs, then a gradient for each primal, by name"
            )
        return outputs | {gradient_of(name): gradient for name, gradient in found.items()}

    @cache
    def program(training: bool, variables: tuple[str, ...] | None) -> Callable[[Named], Named]:
        step = partial(forward, training) if variables is None else partial(both_passes, variables)
        return backend.compile(step)

    def differentiable(name: str) -> bool:
        node, role, tensor, _ = parse(name)
        return role == "input" and ports[node][tensor].differentiable

    def passes(step: Step, weights: Named, state: Named) -> tuple[Named, Named]:
        backward = trains and step.differentiates
        real, frozen = (*filter(differentiable, step.tensors), *weights), unneeded(case, step)
        variables = tuple(name for name in real if name not in frozen) if backward else None
        tensors = dict(program(step.mode == "train", variables)(step.tensors | weights | state))
        own = {name: tensors[gradient_of(name)] for name in variables or () if name in weights}
        gradients = accumulator.total(step, own)
        # An optimizer may scale or clip its gradients in place, so they are read first.
        read = {gradient_of(k): np.array(backend.to_numpy(v)) for k, v in gradients.items()}
        return tensors | read, gradients

    return run_steps(case, passes, updater_for(backend, case))
