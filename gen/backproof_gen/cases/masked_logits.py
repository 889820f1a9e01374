"""Logits of minus infinity. An online softmax makes NaN of a first block that holds no others."""

import numpy as np

from backproof.generate.drawing import Draw, draw, seed_of
from backproof.tensors.arrays import Array

WIDTH, RUN = 261, 256
KEPT = [RUN, 4, 130]
"""For each row, a column that is not masked."""


def masked_logits() -> Array:
    """A leading run, a trailing one, and both, for kernels that start from either end."""
    column = np.arange(WIDTH)
    kept = np.stack([column >= RUN, column < WIDTH - RUN, column == KEPT[2]])
    return np.where(kept, draw(Draw(high=2, bits=8), kept.shape, seed_of("masked logits")), -np.inf)
