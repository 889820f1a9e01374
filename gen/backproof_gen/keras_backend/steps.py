"""Walk a case's steps, and differentiate its whole graph at once."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from backproof.interface.tables import entry
from backproof.interface.walk import carried
from backproof.model.case import Case, Step
from backproof.model.gradients import absent_gradients
from backproof.model.options import op_of, rule_of
from backproof.model.traits import has_sparse_gradients
from backproof.ops import OPS
from backproof.ops.declaration import Op
from backproof.ops.optimizers import Adam
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Gradient, Shape, SparseRows, Tensors
from backproof.tensors.names import parse, qualify, role_of, select, weight_of, with_role
from backproof_gen.keras_backend.engines import Watch
from backproof_gen.keras_backend.framework import Forward, Named, Tensor, engine, ops
from backproof_gen.keras_backend.layers import LAYERS, Builder
from backproof_gen.keras_backend.losses import LOSSES
from backproof_gen.keras_backend.updater import KerasUpdater


def run_steps(case: Case, dtype: str) -> Iterator[Tensors]:
    if case.mesh:
        raise Unsupported("no sharding")
    rule = case.optimizer and rule_of(case.optimizer)
    lazy = isinstance(rule, Adam) and rule.lazy and has_sparse_gradients(case)
    if lazy and not engine.has_sparse_gradients:
        raise Unsupported(
            "a lazy update needs sparse gradients, which Keras makes only on TensorFlow"
        )
    replay = _Replay(case, dtype)
    for step in case.steps:
        yield {
            name: np.asarray(ops.convert_to_numpy(engine.dense(value)))
            for name, value in replay.step(step).items()
        }


class _Replay:
    """What lives through the steps of one case."""

    def __init__(self, case: Case, dtype: str) -> None:
        self.case = case
        self.weights = {name: _tensor(value) for name, value in case.weights.items()}
        shapes = {name: value.shape for name, value in case.weights.items()}
        for name, tie in case.tied.items():
            shapes[name] = shapes[tie.weight][:: -1 if tie.transposed else 1]
        self.layers = {
            node.name: _built(
                entry(LAYERS, node.op, "op"),
                op_of(node),
                tuple(select(shapes, node.name, "weight").items()),
                dtype,
            )
            for node in case.nodes
        }
        self.loss = entry(LOSSES, case.loss, "loss")(dtype=dtype) if case.loss else None
        self.updater = case.optimizer and KerasUpdater(case.optimizer, case.optimizer_state())
        self.previous: Named = {}
        self.accumulating = False

    def step(self, step: Step) -> Named:
        if self.case.nodes:
            tensors = self._passes(step)
            if self.accumulating:
                sums = (name for name in self.previous if role_of(name) == "grad")
                tensors |= {name: self.previous[name] + tensors[name] for name in sums}
            gradients = {weight_of(k): v for k, v in tensors.items() if role_of(k) == "grad"}
        else:
            tensors = {}
            gradients = {name: _tensor(g) for name, g in self.case.gradients(step).items()}
        if self.updater and step.learning_rate is not None:
            tensors |= self.weights | self.updater.step(gradients, step.learning_rate)
            self.weights = {name: tensors[name] for name in self.weights}
        self.previous, self.accumulating = tensors, step.accumulate
        return tensors

    def _passes(self, step: Step) -> Named:
        given = {name: _tensor(value) for name, value in step.tensors.items()}
        if not step.differentiates:
            return self._forward(step, given, lambda _, tensor: tensor)[1]
        tensors, gradients = engine.differentiate(partial(self._forward, step, given))
        # TensorFlow gives rows for every look-up, but a lazy optimizer must see them only
        # where the node asks for them.
        sparse = {node.name for node in self.case.nodes if op_of(node).has_sparse_gradient()}
        for name, gradient in gradients.items():
            rows = parse(name).node in sparse and role_of(name) == "grad"
            tensors[name] = gradient if rows else engine.dense(gradient)
        return tensors

    def _forward(self, step: Step, given: Named, watch: Watch) -> tuple[list[Tensor], Named]:
        absent = absent_gradients(self.case, step)

        def watched(name: str, tensor: Tensor) -> Tensor:
            return tensor if name in absent else watch(name, tensor)

        weights = {k: watched(with_role(k, "grad"), v) for k, v in self.weights.items()}
        for name, tie in self.case.tied.items():
            weight = weights[tie.weight]
            weights[name] = ops.transpose(weight) if tie.transposed else weight
        states = {
            k: ops.stop_gradient(v) for k, v in carried(self.case, step, self.previous).items()
        }
        tensors: Named = {}
        for node in self.case.nodes:
            op = OPS[node.op]
            inputs = select(given, node.name, "input")
            # A copy for each reader, so that its dx leaves out the paths through others.
            inputs |= {port: engine.copy(tensors[name]) for port, name in node.sources.items()}
            for port in inputs:
                if op.inputs[port].differentiable:
                    inputs[port] = watched(f"{node.name}/dx/{port}", inputs[port])
            inputs |= select(states, node.name, "input")
            own = select(weights, node.name, "weight")
            outputs = self.layers[node.name](inputs, own, step.mode == "train")
            tensors |= qualify(outputs, node.name, "output")

        # The gradient of sum(output * upstream) with respect to the output is the upstream.
        terms = [
            ops.sum(tensors[with_role(name, "output")] * value)
            for name, value in given.items()
            if role_of(name) == "upstream"
        ]
        if self.loss and "label" in given:
            # Keras tags a sigmoid's output with its input, and a cross-entropy would use
            # that in place of y. A copy has no tag.
            y = engine.copy(tensors[f"{self.case.nodes[-1].name}/output/y"])
            tensors["loss"] = self.loss(given["label"], y)
            terms.append(tensors["loss"])
        return terms, tensors


@lru_cache(maxsize=32)
def _built(build: Builder, op: Op, shapes: tuple[tuple[str, Shape], ...], dtype: str) -> Forward:
    """Layers hold no state, so the recorder's finite differences can reuse those of the case.

    Keras compiles a grouped convolution for each layer object.
    """
    return build(op, dict(shapes), dtype)


def _tensor(value: Gradient) -> Tensor:
    return engine.sparse_gradient(value) if isinstance(value, SparseRows) else engine.tensor(value)
