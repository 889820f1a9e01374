"""Run a case on a mesh: the whole graph and its derivative are one partitioned program."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from backproof.backends.jax.compiler import EFFORTS
from backproof.backends.jax.layer import JaxLayer
from backproof.backends.jax.losses import LOSSES
from backproof.backends.jax.mesh import Devices
from backproof.backends.jax.updater import OptaxUpdater
from backproof.interface.op_backend import entry
from backproof.model.case import Case, Step
from backproof.model.placement import placed
from backproof.ops import OPS
from backproof.tensors.arrays import Gradient, SparseRows, Tensors
from backproof.tensors.names import qualify, role_of, select, state_name, with_role


class ShardedRun:
    def __init__(self, case: Case, layers: Mapping[str, JaxLayer], effort: str) -> None:
        self.case, self.layers, self.effort = case, layers, effort
        self.devices = Devices(case)
        self.real = case.weights.keys() | {
            f"{node.name}/input/{name}"
            for node in case.nodes
            for name, port in OPS[node.op].inputs.items()
            if port.kind == "real"
        }

    def __iter__(self) -> Iterator[Tensors]:
        case, put = self.case, self.devices.put
        program = jax.jit(self._step, static_argnums=(0, 1), compiler_options=EFFORTS[self.effort])
        state = {
            name: {part: put(name, value) for part, value in parts.items()}
            for name, parts in case.optimizer_state().items()
        }
        weights = {name: parts["weight"] for name, parts in state.items()}
        updater = OptaxUpdater(case.optimizer, state, self.effort) if case.optimizer else None
        tensors: Tensors = {}
        for step in case.steps:
            previous, tensors = tensors, {}
            given = {name: put(name, value) for name, value in step.tensors.items()}
            if case.nodes:
                carried = self._carried(previous) if step.carry else {}
                training = step.mode == "train"
                tensors = program(training, step.differentiates, weights | given, carried)
            if updater and step.learning_rate is not None:
                found = updater.step(self._gradients(step, tensors), step.learning_rate)
                weights = {k: updater.params[k].astype(v.dtype) for k, v in weights.items()}
                for name, parts in found.items():
                    tensors |= {state_name(name, part): value for part, value in parts.items()}
            for name in placed(case, step):
                tensors |= self.devices.placement(name, (weights | given)[name])
            yield jax.device_get(tensors)

    def _carried(self, previous: Tensors) -> Tensors:
        return {
            f"{node.name}/input/{port}": previous[f"{node.name}/output/{output}"]
            for node in self.case.nodes
            for port, output in OPS[node.op].carries.items()
        }

    def _gradients(self, step: Step, tensors: Tensors) -> Mapping[str, Gradient]:
        if self.case.nodes:
            return {name: tensors[with_role(name, "grad")] for name in self.case.weights}
        return {
            name: value if isinstance(value, SparseRows) else self.devices.put(name, value)
            for name, value in self.case.gradients(step).items()
        }

    def _step(self, training: bool, differentiates: bool, given: Tensors, carried: Tensors) -> Any:
        def forward(real: Tensors) -> Tensors:
            return self._forward(given | real | carried, training)

        if not differentiates:
            return forward({})
        outputs, pull_back = jax.vjp(forward, {k: v for k, v in given.items() if k in self.real})
        seeds = {
            name: jnp.ones_like(value)
            if name == "loss"
            else given.get(with_role(name, "upstream"), jnp.zeros_like(value))
            for name, value in outputs.items()
        }
        # Left to itself, XLA may shard a gradient unlike its weight, and the update would follow.
        return outputs | {
            with_role(name, "grad" if role_of(name) == "weight" else "dx"): (
                jax.lax.with_sharding_constraint(gradient, self.devices.sharding(name))
            )
            for name, gradient in pull_back(seeds)[0].items()
        }

    def _forward(self, given: Tensors, training: bool) -> Tensors:
        outputs: Tensors = {}
        for node in self.case.nodes:
            inputs = select(given, node.name, "input")
            inputs |= {port: outputs[source] for port, source in node.sources.items()}
            weights = select(given, node.name, "weight")
            found = self.layers[node.name].trace(inputs, weights, training)
            outputs |= qualify(found, node.name, "output")
        if self.case.loss and "label" in given:
            terms = entry(LOSSES, self.case.loss, "loss")
            outputs["loss"] = terms(found["y"], given["label"]).mean()
        return outputs
