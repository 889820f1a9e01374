"""Place arrays on a mesh of host devices, and read back where they are."""

import math
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from backproof.model.case import Case
from backproof.model.placement import placement_of
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import role, weight_of

DEVICES = 4


def request_devices() -> None:
    """JAX has one host device by default, and refuses to change that once it has computed."""
    if jax.config.jax_num_cpu_devices < 0:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", DEVICES)


class Devices:
    """A case's mesh. Its axes are automatic, so XLA's partitioner chooses the collectives."""

    def __init__(self, case: Case) -> None:
        sizes, devices = list(case.mesh.values()), jax.devices("cpu")
        if math.prod(sizes) > len(devices):
            raise Unsupported("JAX was started with fewer host devices than the mesh has ranks")
        self.mesh = Mesh(np.reshape(devices[: math.prod(sizes)], sizes), tuple(case.mesh))
        self.placements = case.placements

    def sharding(self, name: str) -> Any:
        """A weight's gradient, master and slots are split as the weight is."""
        owner = weight_of(name) if role(name).follows_weight else name
        return NamedSharding(self.mesh, PartitionSpec(*self.placements.get(owner, ())))

    def constrain(self, gradients: Tensors) -> Tensors:
        """XLA may shard a gradient unlike its weight, and the update would follow."""
        constrained = jax.lax.with_sharding_constraint
        return {name: constrained(value, self.sharding(name)) for name, value in gradients.items()}

    def put(self, name: str, value: Array) -> Any:
        sharding = self.sharding(name)
        try:
            sharding.shard_shape(value.shape)
        except ValueError:
            raise Unsupported("JAX's shards must divide an axis evenly") from None
        return jax.device_put(value, sharding)

    def placement(self, name: str, array: Any) -> Tensors:
        splits = [*array.sharding.spec, *[None] * array.ndim][: array.ndim]
        mapping = [-1 if axis is None else self.mesh.axis_names.index(axis) for axis in splits]
        held = {shard.device: shard.data.shape for shard in array.addressable_shards}
        shapes = [held[device] for device in self.mesh.devices.flat]
        return placement_of(name, mapping, shapes)
