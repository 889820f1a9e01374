"""Resizing, from `jax.image.resize`, and from `map_coordinates` for the coordinates it lacks."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from backproof.ops.resize import Resize
from backproof.tensors.arrays import Array


def resize(o: Resize, x: Any) -> Any:
    if o.coordinates == "half_pixel":
        shape = o.shapes({"x": x.shape}).outputs["y"]
        return jax.image.resize(x, shape, o.mode, antialias=False)
    sizes = x.shape[2:] if o.channels_first else x.shape[1:-1]
    grid = jnp.meshgrid(*map(partial(_positions, o), sizes, o.size), indexing="ij")
    read = partial(map_coordinates, coordinates=grid, order=int(o.mode == "linear"), mode="nearest")
    channels = 0 if o.channels_first else -1
    return jax.vmap(jax.vmap(read, channels, channels))(x)


def _positions(o: Resize, n: int, m: int) -> Array:
    if o.coordinates == "align_corners":
        return np.linspace(0, n - 1, m)
    return np.arange(m) * n / m if o.mode == "linear" else np.arange(m) * n // m * 1.0
