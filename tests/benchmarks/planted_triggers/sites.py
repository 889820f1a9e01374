"""Where a case uses an op or an optimizer, described without its data. Triggers read these."""

import math
from dataclasses import dataclass
from typing import Any

from backproof.model.options import op_of, rule_of
from backproof.model.plan import node_shapes
from backproof.model.spec import Node, Spec
from backproof.tensors.names import qualify, role_of, select


@dataclass(frozen=True)
class Use:
    """One node in one step."""

    spec: Spec
    number: int
    node: Node
    op: Any
    shapes: dict
    """Of the inputs that are given or wired, by port."""

    @property
    def kind(self):
        return self.node.op

    @property
    def rows(self):
        """Of `x`, with all its axes but the last merged."""
        return math.prod(self.shapes["x"][:-1])

    def layout(self, port):
        name = self.node.sources.get(port, f"{self.node.name}/input/{port}")
        return self.spec.strides.get(name)

    @property
    def upstream_layout(self):
        return self.spec.strides.get(f"{self.node.name}/upstream/y")

    def producer(self, port):
        """The node whose output this input is, if any."""
        name = self.node.sources.get(port, "").partition("/")[0]
        return next((node for node in self.spec.nodes if node.name == name), None)


@dataclass(frozen=True)
class Update:
    """The optimizer of a case, through all its steps."""

    spec: Spec
    op: Any
    shapes: dict
    """Of the trained weights, by name."""

    @property
    def kind(self):
        return self.spec.optimizer.kind

    @property
    def rates(self):
        return [step.learning_rate for step in self.spec.steps if step.learning_rate is not None]


def sites_of_case(case):
    initial = {name: value.shape for name, value in case.initial.items()}
    steps = [{name: value.shape for name, value in s.tensors.items()} for s in case.steps]
    return _sites(case, [initial | given for given in steps])


def sites_of_recipe(recipe):
    """Those of a large case, of which nothing is drawn or computed."""
    return _sites(recipe.spec, [recipe.shapes] * len(recipe.spec.steps))


def _sites(spec, steps):
    sites, ops = [], [op_of(node) for node in spec.nodes]
    weights = {name: shape for name, shape in steps[0].items() if role_of(name) == "weight"}
    for number, given in enumerate(steps):
        known = dict(given)
        for node, op in zip(spec.nodes, ops, strict=True):
            shapes = node_shapes(node, op, known)
            ports = select(given, node.name, "input").keys() | node.sources.keys()
            sites.append(Use(spec, number, node, op, {k: shapes.inputs[k] for k in ports}))
            known |= qualify(shapes.outputs, node.name, "output")
            weights |= qualify(shapes.weights, node.name, "weight")
    if spec.optimizer:
        trained = {k: v for k, v in weights.items() if k not in (*spec.frozen, *spec.tied)}
        sites.append(Update(spec, rule_of(spec.optimizer), trained))
    return sites
