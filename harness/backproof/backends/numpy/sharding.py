"""Layers and optimizers that run once for each rank, on that rank's pieces."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from backproof.backends.numpy.dense import Dense
from backproof.backends.numpy.layer import NumpyLayer, altered
from backproof.backends.numpy.mesh import Mesh, Rank, Splits
from backproof.backends.numpy.updater import is_lazy
from backproof.backends.numpy.vocabulary import Embedding
from backproof.interface.updater import Updater
from backproof.model.spec import Optimizer
from backproof.ops import vocabulary
from backproof.ops.declaration import Op
from backproof.ops.matrix_optimizers import Adafactor, Muon
from backproof.ops.optimizers import Lamb, Rule
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Gradient, Tensors, dense


class Partitioned(NumpyLayer[Op]):
    """Runs a layer on each rank's pieces, and adds the results into whole arrays.

    A letter names each axis along which the work can be divided, and a dot any other. Adding
    gathers a result that has a divided letter, and all-reduces one that lacks it.
    """

    def __init__(self, layer: NumpyLayer[Any], mesh: Mesh) -> None:
        super().__init__(layer.node, layer.op, layer.fp)
        self.kind, self.mesh = type(layer), mesh

    def letters(self, inputs: Tensors) -> dict[str, str]:
        """For each tensor, the letters of its axes. One that is left out is whole on every rank."""
        raise NotImplementedError

    def local_layer(self, rank: Rank) -> NumpyLayer[Any]:
        return self.kind(self.node, self.op, self.fp)

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.whole = weights | inputs
        # A rank with an empty piece is idle, so one rank does all the work on an empty tensor.
        empty = any(value.size == 0 for value in self.whole.values())
        self.named = {} if empty else self.letters(inputs)
        self.assign(weights)
        given = {name: value.shape for name, value in inputs.items()}
        shapes = self.op.shapes(given).outputs
        outputs = {name: np.zeros(shape, self.fp.working) for name, shape in shapes.items()}
        self.locals: list[tuple[Rank, NumpyLayer[Any]]] = []
        for rank in self.mesh.ranks(self.axes.values()):
            own, own_weights = self.pieces(rank, inputs), self.pieces(rank, weights)
            if empty or all(piece.size for piece in (own | own_weights).values()):
                self.locals.append((rank, layer := self.local_layer(rank)))
                self.collect(rank, outputs, layer.forward(own, own_weights, training))
        for name, value in outputs.items():
            self.mesh.placements[f"{self.node.name}/output/{name}"] = self.splits(name, value)
        return outputs

    def backward(self, upstream: Tensors) -> Tensors:
        grads: Tensors = {}
        for rank, layer in self.locals:
            found = layer.backward(self.pieces(rank, upstream))
            found = {name: value for name, value in found.items() if name in self.whole}
            grads = {name: np.zeros_like(self.whole[name]) for name in found} | grads
            self.collect(rank, grads, found)
        return grads

    def assign(self, weights: Tensors) -> None:
        """Give each letter a mesh axis. Where placements conflict, the later one is gathered."""
        self.axes: dict[str, str] = {}
        for name, value in self.whole.items():
            role = "weight" if name in weights else "input"
            source = self.node.sources.get(name, f"{self.node.name}/{role}/{name}")
            splits = self.mesh.splits(source, value.ndim)
            for letter, axis in zip(self.named.get(name, ""), splits, strict=False):
                if axis and letter != "." and axis not in self.axes.values():
                    self.axes.setdefault(letter, axis)

    def splits(self, name: str, value: Array) -> Splits:
        return [self.axes.get(letter) for letter in self.named.get(name, "").ljust(value.ndim, ".")]

    def pieces(self, rank: Rank, tensors: Tensors) -> Tensors:
        # Indexing would copy a scalar, and `collect` writes through each piece.
        return {
            k: v[self.mesh.piece(rank, self.splits(k, v), v.shape)] if v.ndim else v
            for k, v in tensors.items()
        }

    def collect(self, rank: Rank, totals: Tensors, found: Mapping[str, Gradient]) -> None:
        for name, piece in self.pieces(rank, {name: totals[name] for name in found}).items():
            piece[...] = self.fp.round(piece + dense(found[name]))


class DataParallel(Partitioned):
    """A layer divided by samples. Each rank gathers the weights."""

    def letters(self, inputs: Tensors) -> dict[str, str]:
        return {
            name: "".join("b" if axis == "batch" else "." for axis in self.op.axes(name))
            for name in (*inputs, *self.op.outputs)
        }


class ParallelProduct(Partitioned):
    def letters(self, inputs: Tensors) -> dict[str, str]:
        leading = "ABCDEFGH"[: inputs["x"].ndim - 1]
        return {"x": f"{leading}f", "kernel": "fu", "y": f"{leading}u"}


class ParallelDense(Dense):
    """Column- or row-parallel. The bias and the activation must wait for the all-reduce."""

    def __init__(self, layer: NumpyLayer[Any], mesh: Mesh) -> None:
        super().__init__(layer.node, layer.op, layer.fp)
        bare = altered(layer.op, activation="linear")
        self.parallel = ParallelProduct(type(layer)(layer.node, bare, layer.fp), mesh)

    def product(self, x: Array, weights: Tensors) -> Array:
        return self.parallel.forward({"x": x}, {"kernel": weights["kernel"]}, training=True)["y"]

    def product_back(self, dz: Array) -> Tensors:
        return self.parallel.backward({"y": dz})


class VocabularyShard(Embedding):
    """Holds the rows from `first` on, and answers zeros for any other."""

    first = 0

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        local = inputs["indices"] - self.first
        self.held = ((local >= 0) & (local < len(weights["table"])))[..., None]
        local = np.clip(local, 0, len(weights["table"]) - 1)
        return {"y": super().forward({"indices": local}, weights, training)["y"] * self.held}

    def backward(self, upstream: Tensors) -> Mapping[str, Gradient]:
        return super().backward({"y": upstream["y"] * self.held})


class ParallelEmbedding(Partitioned):
    op: vocabulary.Embedding

    def letters(self, inputs: Tensors) -> dict[str, str]:
        leading = "ABCDEFGH"[: inputs["indices"].ndim]
        return {"indices": leading, "table": "vu", "y": f"{leading}u"}

    def local_padding(self, index: int, first: int) -> int:
        return index - first

    def local_layer(self, rank: Rank) -> NumpyLayer[Any]:
        table, index = self.whole["table"], self.op.padding_index
        first = self.mesh.piece(rank, self.splits("table", table), table.shape)[0].start
        index = None if index is None else self.local_padding(index, first)
        layer = VocabularyShard(self.node, altered(self.op, padding_index=index), self.fp)
        layer.first = first
        return layer


class ShardedUpdater(Updater):
    """Each piece is a weight of its own, with its own slots; only a global norm spans them."""

    def __init__(
        self,
        optimizer: Optimizer,
        state: dict[str, Tensors],
        rule: Rule,
        make: Callable[[dict[str, Tensors]], Updater],
        mesh: Mesh,
    ) -> None:
        super().__init__(optimizer, state)
        self.places: dict[str, tuple[str, tuple[slice, ...]]] = {}
        for name, parts in state.items():
            splits = mesh.splits(name, parts["weight"].ndim)
            for number, rank in enumerate(mesh.ranks(splits)):
                piece = mesh.piece(rank, splits, parts["weight"].shape)
                if parts["weight"][piece].size:
                    self.places[f"{name} {number}"] = (name, piece)
        if isinstance(rule, Muon | Adafactor):
            raise Unsupported("no rule on a mesh that reads a weight's rows and columns")
        tensor_norms = isinstance(rule, Lamb) or (rule.clip_norm and rule.clip_scope == "tensor")
        if is_lazy(rule) or (tensor_norms and len(self.places) > len(state)):
            raise Unsupported("no lazy update or norm of one tensor on a mesh")
        local = {
            key: {part: value[piece] for part, value in state[name].items()}
            for key, (name, piece) in self.places.items()
        }
        self.local = make(local)

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        places = {key: place for key, place in self.places.items() if place[0] in gradients}
        pieces = {key: dense(gradients[name])[piece] for key, (name, piece) in places.items()}
        whole: dict[str, Tensors] = {name: {} for name in self.state}
        for key, parts in self.local.step(pieces, learning_rate).items():
            name, piece = self.places[key]
            for part, value in parts.items():
                empty = np.zeros(self.state[name]["weight"].shape, value.dtype)
                whole[name].setdefault(part, empty)[piece] = value
        return whole
