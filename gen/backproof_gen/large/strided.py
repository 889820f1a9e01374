"""Views at sizes that take a kernel's tiled path, which may assume that rows are contiguous."""

from collections.abc import Iterator
from typing import Any

from backproof.model.recipe import Pattern, Recipe
from backproof.tensors.arrays import Shape
from backproof.tensors.strides import Layout
from backproof_gen.large.authoring import layer

HEADS: dict[str, Shape] = dict.fromkeys(("query", "key", "value"), (2, 257, 256))
LAYERS: dict[str, tuple[dict[str, Shape], tuple[str, ...], dict[str, Any]]] = {
    "dense": ({"x": (259, 131)}, ("kernel",), {"units": 193}),
    "attention": (HEADS, (), {"heads": 4, "causal": True}),
    "conv": ({"x": (2, 34, 35, 64)}, ("kernel",), {"filters": 96, "kernel_size": (3, 3)}),
    "lstm": ({"x": (33, 17, 128)}, (), {"units": 64}),
    "embedding": ({"indices": (33, 129)}, ("table",), {"rows": 4099, "units": 256}),
}
VIEWS: dict[Layout, str] = {
    "transposed": "All tensors are column-major.",
    "offset": "All tensors are slices of wider ones, as a packed projection gives them.",
    "swapped": "All tensors have their first two axes swapped in memory.",
}


def recipes() -> Iterator[Recipe]:
    for op, (inputs, weights, options) in LAYERS.items():
        names = [*(f"input/{k}" for k in inputs), *(f"weight/{k}" for k in weights), "upstream/y"]
        # For a matrix, swapping is transposing. Attention's and the LSTM's last axis stays dense.
        first: Layout = "swapped" if op in ("attention", "lstm") else "transposed"
        for layout in (first, "offset") if op != "embedding" else (first,):
            views = dict.fromkeys(names, layout)
            yield layer(f"{op}/big-{layout}", VIEWS[layout], inputs, views=views, **options)
        if op in ("dense", "attention"):
            yield layer(
                f"{op}/big-broadcast",
                "The upstream gradient has a stride of 0, as after a sum over its rows.",
                inputs,
                {"upstream/y": Pattern(constant=(-2,))},
                views={"upstream/y": "broadcast"},
                **options,
            )
