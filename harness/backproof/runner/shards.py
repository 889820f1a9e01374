"""Divide a run among machines."""

import hashlib
from collections.abc import Sequence

from backproof.results.run import Shard


def take_shard(
    ids: Sequence[str], dtypes: Sequence[str], index: int, count: int
) -> tuple[list[str], Shard]:
    """Every count-th case, so that each shard gets its share of every family."""
    digest = hashlib.sha256(" ".join([*ids, *dtypes]).encode()).hexdigest()
    shard = Shard(index, count, digest[:16], cases=len(ids), dtypes=tuple(dtypes))
    return list(ids[index - 1 :: count]), shard
