"""The program of the gloo processes. Rank 0 imports PyTorch once, and forks the others."""

import math
import os
import traceback
from contextlib import suppress
from datetime import timedelta
from functools import cache
from multiprocessing.connection import Connection

import torch
import torch._dynamo  # DTensor needs it, and each rank would import it by itself
from torch import distributed
from torch.distributed.tensor import DeviceMesh
from torch.distributed.tensor.experimental import local_map

from backproof.backends.torch.backend import TorchBackend
from backproof.backends.torch.ranks import SECONDS, Failure
from backproof.backends.torch.sharding import run_rank
from backproof.system.errors import Unsupported
from backproof.system.processes import die_with_parent


def main(parent: int, store: int, *descriptors: int) -> None:
    _die_with(parent)
    first = os.getpid()
    rank = next((rank for rank in range(1, len(descriptors)) if os.fork() == 0), 0)
    if rank:
        _die_with(first)
    torch.set_num_threads(1)  # The ranks share the cores.
    for descriptor in set(descriptors) - {descriptors[rank]}:
        os.close(descriptor)  # A rank's death must close its channel.
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(f"/proc/self/fd/{store}", len(descriptors)),
        rank=rank,
        world_size=len(descriptors),
        timeout=timedelta(seconds=SECONDS),
    )
    # DTensor has no rule for this kernel. It is elementwise, so each rank runs it on its pieces.
    torch._fused_sgd_ = local_map(torch._fused_sgd_, out_placements=None)
    channel = Connection(descriptors[rank])
    with suppress(EOFError, ConnectionError):
        while True:
            channel.send(_answer(channel))
    os._exit(0)


def _die_with(parent: int) -> None:
    die_with_parent()
    if os.getppid() != parent:  # it died before that took effect
        os._exit(0)


def _answer(channel: Connection) -> object:
    implementation, case, dtype = channel.recv()
    try:
        ranks = _device_mesh(tuple(case.mesh.values()))
        if ranks.get_coordinate() is None:
            return None
        backend = TorchBackend()
        backend.implementation = implementation
        return run_rank(backend, case, dtype, ranks)
    except Unsupported as reason:
        return Failure(str(reason), unsupported=True)
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


@cache
def _device_mesh(sizes: tuple[int, ...]) -> DeviceMesh:
    """The first ranks. Those that are left out also take part in making the groups."""
    return DeviceMesh("cpu", torch.arange(math.prod(sizes)).reshape(sizes))
