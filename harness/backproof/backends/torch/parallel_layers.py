"""How each layer is called on DTensors."""

from copy import copy

import torch
from msgspec.structs import replace
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from backproof.backends.torch.layer import Layout, TorchLayer, Values, gradient, propagate
from backproof.backends.torch.mesh import Mesh
from backproof.backends.torch.recurrent import Recurrent
from backproof.backends.torch.tensors import to_array
from backproof.interface.op_backend import Layer
from backproof.ops.attention import Attention
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import qualify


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


class HeadParallel(Propagated):
    """DTensor has no rule for the CPU's attention kernel, so each rank runs it on whole heads."""

    def call(self, inputs: Values, parameters: Values) -> Values:
        op, query = self.layer.op, inputs["query"]
        assert isinstance(op, Attention)
        if inputs.keys() != {"query", "key", "value"}:
            return super().call(inputs, parameters)
        samples, kv_heads = len(query), op.heads // op.group
        placements: list[Placement] = []
        for now, ranks in zip(query.placements, query.device_mesh.shape, strict=True):
            if now.is_shard(0) and samples % ranks == 0:
                samples, now = samples // ranks, Shard(0)
            elif kv_heads % ranks == 0:
                kv_heads, now = kv_heads // ranks, Shard(2)
            else:
                now = Replicate()
            placements.append(now)
        local = copy(self.layer)
        local.op = replace(op, heads=kv_heads * op.group, kv_heads=kv_heads)
        own = {k: v.redistribute(placements=placements).to_local() for k, v in inputs.items()}
        return {"y": DTensor.from_local(local.call(own)["y"], query.device_mesh, placements)}


class VocabularyParallel(Propagated):
    """The masked partial sums of a look-up can be reduced only once, so that is done here."""

    def call(self, inputs: Values, parameters: Values) -> Values:
        y = super().call(inputs, parameters)["y"]
        placements = [Replicate() if each.is_partial() else each for each in y.placements]
        return {"y": y.redistribute(placements=placements)}


def parallelized(layer: TorchLayer, mesh: Mesh) -> Layer:
    kinds = {"attention": HeadParallel, "embedding": VocabularyParallel}
    kind = DataParallel if isinstance(layer, Recurrent) else kinds.get(layer.node.op, Propagated)
    return kind(layer, mesh)
