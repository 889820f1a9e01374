"""Placements as Paddle's auto-parallel passes compute them. No process group is started."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest.mock import patch

import numpy as np
import paddle
from paddle import distributed
from paddle.distributed.auto_parallel.static.mix_to_dist_pass import apply_mix2dist_pass

from backproof.backends.paddle.modes import mode
from backproof.interface.backend import Backend
from backproof.model.case import Case
from backproof.model.placement import placed, placement_of
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import role_of


class PlacementBackend(Backend):
    scope = "placement"
    version = f"PaddlePaddle {paddle.__version__}"
    dtypes = ("float32", "float64")

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if not case.mesh:
            raise Unsupported("a case without a mesh has no placements")
        for step in case.steps:
            tensors, found = placed(case, step), Tensors()
            with mode(dtype, static=True):
                ranks = [_lower(case, tensors, r) for r in range(math.prod(case.mesh.values()))]
            for name in tensors:
                mappings, shapes = zip(*(rank[name] for rank in ranks), strict=True)
                found |= placement_of(name, mappings[0], shapes)
            yield found


def _lower(case: Case, tensors: Tensors, rank: int) -> dict[str, tuple[list[int], list[int]]]:
    """Each tensor's `dims_mapping` and local shape, in the program that one rank would build."""
    main, sizes = paddle.static.Program(), list(case.mesh.values())
    with patch.dict(os.environ, PADDLE_TRAINER_ID=str(rank)):
        mesh = distributed.ProcessMesh(np.arange(math.prod(sizes)).reshape(sizes), list(case.mesh))
        values = {}
        with paddle.static.program_guard(main, paddle.static.Program()):
            for name, array in tensors.items():
                if role_of(name) == "weight":
                    values[name] = paddle.create_parameter(array.shape, array.dtype.name)
                else:
                    values[name] = paddle.static.data(name, array.shape, array.dtype.name)
                sharded = distributed.shard_tensor(values[name], mesh, _placements(case, name))
                paddle.assign(sharded)  # The first pass frees a parameter that nothing uses.
        apply_mix2dist_pass(main)
        mappings = {name: value.dist_attr().dims_mapping for name, value in values.items()}
        paddle.base.libpaddle.pir.apply_dist2dense_pass(main)
        return {name: (mappings[name], list(value.shape)) for name, value in values.items()}


def _placements(case: Case, name: str) -> list[Any]:
    """Paddle lists them by mesh axis, where a case lists them by the tensor's axis."""
    splits = case.placements.get(name, ())
    return [
        distributed.Shard(splits.index(axis)) if axis in splits else distributed.Replicate()
        for axis in case.mesh
    ]
