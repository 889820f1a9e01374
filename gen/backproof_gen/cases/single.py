"""Build the case of one op alone, which is what most rows of the case scripts are."""

from collections.abc import Mapping
from typing import Any

from backproof import Case
from backproof.generate.filling import Data
from backproof.tensors.names import family_of
from backproof.tensors.strides import Layout
from backproof_gen import Draw, case, node, step


def single(
    id: str,
    about: str,
    inputs: Mapping[str, Data],
    *,
    op: str | None = None,
    then: Mapping[str, Data] | None = None,
    weights: Mapping[str, Data] | None = None,
    views: Mapping[str, Layout] | None = None,
    **options: Any,
) -> Case:
    """Two forward and backward passes on new data, so that stale buffers show.

    The op is the family's unless `op` names it. `then` replaces inputs in the second pass.
    `views` is the case's `strides`, without the node's name.
    """
    op = op or family_of(id)
    return case(
        id,
        about,
        nodes=[node(op, **options)],
        initial={f"{op}/weight/{name}": data for name, data in (weights or {}).items()},
        strides={f"{op}/{name}": layout for name, layout in (views or {}).items()},
        steps=[
            step(
                {f"{op}/input/{port}": data for port, data in given.items()}
                | {f"{op}/upstream/y": Draw()}
            )
            for given in (inputs, {**inputs, **(then or {})})
        ],
    )
