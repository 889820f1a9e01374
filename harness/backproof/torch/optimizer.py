"""Check a `torch.optim` class against its reference."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from backproof.bases.description import contrast
from backproof.results.run import Report
from backproof.torch.backend import Backend, refuse_instance
from backproof.torch.function import dtype_names
from backproof.torch.pair import TorchPair
from backproof.updates.checking import STEPS, check_pair


def check_optimizer(
    optimizer: Callable[..., Any],
    *,
    reference: Callable[..., Any],
    options: Mapping[str, Any] | None = None,
    weights: Mapping[str, tuple[int, ...]] | None = None,
    steps: int = STEPS,
    dtypes: Sequence[str] = "float32",
    device: Any = "cpu",
    skip: Collection[str] = (),
    seed: int = 0,
    name: str | None = None,
    save: str | Path | None = None,
    dump: str | Path | None = None,
) -> Report:
    """Check the weights after an optimizer's steps against those of its reference in float64.

    Both are called as `optimizer(params, **options)`. `weights` has a shape for each parameter.
    `skip` names the variants that the optimizer does not claim: strided, no-grad, schedule, resume,
    overwrite, zeros or tiny. The other arguments and the exceptions are those of `check`.
    """
    __tracebackhide__ = True
    refuse_instance(optimizer)
    refuse_instance(reference)
    pair = TorchPair(optimizer, reference, dict(options or {}), device)
    hint = partial(contrast, partial(Backend, pair.place), optimizer, reference)
    with torch.inference_mode(False), torch.enable_grad():
        return check_pair(
            pair,
            hint,
            weights=weights,
            steps=steps,
            dtypes=dtype_names(dtypes),
            skip=skip,
            seed=seed,
            name=name,
            save=save,
            dump=dump,
        )
