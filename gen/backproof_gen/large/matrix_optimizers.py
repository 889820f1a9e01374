"""Muon and Adafactor on matrices whose products and means cross a kernel's tiles."""

from collections.abc import Iterator
from typing import Any

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.training import rule

# Small weights keep an orthogonal step, whose elements are small, large beside their rounding.
SMALL = {"/weight/*": Pattern(high=0.0625)}
MUON: dict[str, Any] = {"momentum": 0.75, "epsilon": 1e-7, "momentum_form": "average"}
ADAFACTOR: dict[str, Any] = {"epsilon": 0.01, "weight_scale": "undecayed", "weight_decay": 0.25}


def recipes() -> Iterator[Recipe]:
    matrices = {"up": (129, 771), "down": (515, 128)}
    for name, placement in (("muon", "floor"), ("muon-added", "added")):
        about = "Five Newton-Schulz steps on a wide matrix and a tall one, each with tails."
        yield rule(
            name, about, matrices, "muon", patterns=SMALL, epsilon_placement=placement, **MUON
        )
    tensors = {"kernel": (257, 771), "table": (32769, 4), "experts": (3, 67, 130), "bias": (4099,)}
    edged = {"/grad/*": Pattern(low=0.25, edges=(0,))}
    for name, placement in (("adafactor", "floor"), ("adafactor-added", "added")):
        about = "Means of up to 32,769 terms, of which those at the edges of tiles are larger."
        options: dict[str, Any] = ADAFACTOR | {"epsilon_placement": placement}
        yield rule(name, about, tensors, "adafactor", patterns=edged, **options)
