"""One rank's run of a case: the same modules, losses and optimizers, on DTensors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import NamedTuple

from msgspec.structs import replace
from torch.distributed.tensor import DeviceMesh
from torch.distributed.tensor.experimental import implicit_replication

from backproof.backends.torch.backend import TorchBackend
from backproof.backends.torch.losses import differentiate
from backproof.backends.torch.mesh import Mesh, Piece
from backproof.backends.torch.parallel_layers import parallelized
from backproof.interface.op_backend import Layer, Loss, OpBackend
from backproof.interface.tables import entry
from backproof.interface.updater import Updater
from backproof.model.case import Case
from backproof.model.options import rule_of
from backproof.model.placement import placed
from backproof.model.spec import Node, Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import role_of


class RankStep(NamedTuple):
    tensors: Tensors
    """Gathered, and so the same on every rank."""
    pieces: dict[str, Piece]


class RankBackend(OpBackend):
    def __init__(self, backend: TorchBackend, mesh: Mesh) -> None:
        self.backend, self.mesh = copy(backend), mesh
        self.backend.site = mesh

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return parallelized(self.backend.make_layer(node, dtype), self.mesh)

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
