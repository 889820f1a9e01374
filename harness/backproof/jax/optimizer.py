"""Check an optax transformation against its reference."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from backproof.bases.description import contrast
from backproof.jax.backend import Backend
from backproof.jax.function import dtype_names
from backproof.results.run import Report
from backproof.system.errors import BackproofError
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
    """Check the weights after a transformation's steps against those of its reference in float64.

    Both are functions such as `optax.adamw`, called with `options`. `weights` has a shape for each
    parameter. `skip` names the variants that the optimizer does not claim: zeros or tiny. The other
    arguments and the exceptions are those of `check`.
    """
    __tracebackhide__ = True
    # Imported here, since checking a function needs no optax.
    from backproof.jax.pair import JaxPair

    if any(hasattr(one, "update") for one in (optimizer, reference)):
        raise BackproofError("give the function that makes the transformation, not its result")
    pair = JaxPair(optimizer, reference, dict(options or {}), device)
    hint = partial(contrast, partial(Backend, pair.place), optimizer, reference)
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
