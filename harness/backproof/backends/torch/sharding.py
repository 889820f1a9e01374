"""One rank's run of a case: the same modules, losses and optimizers, on DTensors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import implicit_replication

from backproof.backends.torch.backend import TorchBackend
from backproof.backends.torch.layer import Layout, TorchLayer, Values, gradient, propagate
from backproof.backends.torch.losses import differentiate
from backproof.backends.torch.mesh import Mesh, Piece
from backproof.backends.torch.recurrent import Recurrent
from backproof.backends.torch.tensors import to_array
from backproof.interface.op_backend import Layer, Loss, OpBackend
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.options import rule_of
from backproof.model.placement import placed
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import qualify, role_of


class RankStep(NamedTuple):
    tensors: Tensors
    """Gathered, and so the same on every rank."""
    pieces: dict[str, Piece]


class Propagated(Layer):
    """Calls a layer on DTensors. DTensor's rules choose the collectives and the placements."""

    def __init__(self, layer: TorchLayer, mesh: Mesh) -> None:
        super().__init__(layer.node, layer.dtype)
        self.layer, self.mesh = layer, mesh
        if layer.op.has_sparse_gradient():
            raise Unsupported("PyTorch's DTensor has no sparse gradients")

    def call(self, inputs: Values, parameters: Values) -> Values:
        return self.layer.call_with(parameters, inputs)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        layer, mesh, node = self.layer, self.mesh, self.node
        self.laid_out = layer.prepare(layer.watch(layer.tensors(weights)), training)
        layouts = {name: layer.layouts.get(name, Layout(name, ())) for name in weights}
        origins = {v.parameter: (f"{node.name}/weight/{k}", v.axes) for k, v in layouts.items()}
        self.parameters = {
            name: mesh.put(to_array(value), *origins.get(name, ("", ()))).requires_grad_()
            for name, value in self.laid_out.items()
        }
        given = {
            port: mesh.outputs[node.sources[port]].detach()
            if port in node.sources
            else mesh.put(value, f"{node.name}/input/{port}")
            for port, value in inputs.items()
        }
        layer.watch(given)
        with torch.set_grad_enabled(training):
            outputs = self.call(given, self.parameters)
            layer.outputs = {name: value.full_tensor() for name, value in outputs.items()}
        mesh.outputs |= qualify(outputs, node.name, "output")
        return {name: to_array(value) for name, value in layer.outputs.items()}

    def backward(self, upstream: Tensors) -> Tensors:
        propagate(self.layer.outputs, self.layer.tensors(upstream))
        propagate(self.laid_out, {k: gradient(v).full_tensor() for k, v in self.parameters.items()})
        found = {name: gradient(leaf) for name, leaf in self.layer.leaves.items()}
        return {
            k: self.mesh.get(v) if k in self.layer.op.inputs else to_array(v)
            for k, v in found.items()
        }


class DataParallel(Propagated):
    """DTensor has no rules for the recurrent kernels, so each rank runs them on local tensors.

    A rank gets its samples and the whole weights, whose gradients are then partial sums. This is
    what `local_map` does, but that takes every rank's share of the batch to be equal.
    """

    def batch_axis(self, name: str) -> int:
        return self.layer.op.axes(name).index("batch")

    def call(self, inputs: Values, parameters: Values) -> Values:
        x, batch = inputs["x"], self.batch_axis("x")

        def where_split(placement: Placement) -> list[Placement]:
            return [placement if each.is_shard(batch) else Replicate() for each in x.placements]

        def joined(local: torch.Tensor, axis: int) -> DTensor:
            shape = torch.Size([*local.shape[:axis], x.shape[batch], *local.shape[axis + 1 :]])
            stride = torch.empty(shape, device="meta").stride()
            return DTensor.from_local(
                local.contiguous(),
                x.device_mesh,
                where_split(Shard(axis)),
                shape=shape,
                stride=stride,
            )

        samples = {
            name: value.redistribute(
                placements=where_split(Shard(self.batch_axis(name)))
            ).to_local()
            for name, value in inputs.items()
        }
        whole = {
            name: value.full_tensor(grad_placements=where_split(Partial()))
            for name, value in parameters.items()
        }
        outputs = super().call(samples, whole)
        return {name: joined(value, self.batch_axis(name)) for name, value in outputs.items()}


class RankBackend(OpBackend):
    def __init__(self, backend: TorchBackend, mesh: Mesh) -> None:
        self.backend, self.mesh = copy(backend), mesh
        self.backend.site = mesh

    def make_layer(self, node: Node, dtype: str) -> Layer:
        layer = self.backend.make_layer(node, dtype)
        return (DataParallel if isinstance(layer, Recurrent) else Propagated)(layer, self.mesh)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        given = self.mesh.case.steps[0].tensors
        if getattr(rule_of(optimizer), "lazy", False) or any(
            role_of(name) == "rows" for name in given
        ):
            raise Unsupported("PyTorch's DTensor has no sparse gradients")
        return self.backend.make_updater(optimizer, state)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        loss, mesh = entry(self.backend.losses, kind, "loss"), self.mesh
        last = f"{mesh.case.nodes[-1].name}/output/y"

        def on_mesh(y: Array, label: Array) -> tuple[Array, Array]:
            value, dy = differentiate(loss, mesh.outputs[last].detach(), mesh.put(label, last))
            return mesh.get(value), mesh.get(dy)

        return on_mesh


def run_rank(backend: TorchBackend, case: Case, dtype: str, ranks: DeviceMesh) -> list[RankStep]:
    mesh = Mesh(case, ranks)
    steps = RankBackend(backend, mesh).run(replace(case, mesh={}, placements={}), dtype)
    # Constants that a layer makes, such as a mask, are the same on every rank.
    with _refusals(), implicit_replication():
        return [
            RankStep(deepcopy(dict(tensors)), {k: mesh.piece(k) for k in placed(case, step)})
            for step, tensors in zip(case.steps, steps, strict=True)
        ]


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        if found := re.search(r"Operator (\S+) does not have a sharding strategy", str(error)):
            raise Unsupported(f"PyTorch's DTensor has no rule for {found[1]}") from None
        raise
    except RuntimeError as error:
        if "Cannot flatten unevenly sharded tensor" in str(error):
            raise Unsupported("PyTorch's DTensor refuses to flatten an uneven split") from None
        raise
