"""Dense layers, the ops that score pairs of positions, and those without weights."""

from collections.abc import Iterator
from typing import Any

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.ops.activations import EQUATIONS
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.single import single

EQUAL = "All sizes are equal, so that swapped axes raise no error."
TILES = "The edge of the mask lies past the first tile of keys."


def cases() -> Iterator[Case]:
    yield from _dense()
    yield from _weightnorm()
    yield from _attention()
    yield from _strict_masks()
    yield from _biaffine()
    yield from _weightless()


def _dense() -> Iterator[Case]:
    yield single("dense/basic", "A matrix product and a bias.", {"x": (4, 3)}, units=5)
    for activation in EQUATIONS:
        if activation != "linear":
            yield single(
                f"dense/{activation.replace('_', '-')}",
                f"The activation {activation}, from near zero to its flat parts.",
                {"x": Draw((6, 3), high=5)},
                units=5,
                activation=activation,
            )
    yield single("dense/no-bias", f"No bias. {EQUAL}", {"x": (4, 4)}, units=4, bias=False)
    about = "x has four axes, and then only one."
    yield single("dense/ranks", about, {"x": (2, 3, 4, 5)}, then={"x": (5,)}, units=6)
    about = "67 features and 17 units fill a vector register and leave a tail."
    yield single("dense/tail", about, {"x": (3, 67)}, units=17)


def _weightnorm() -> Iterator[Case]:
    gain = {"gain": Draw(low=0.5, high=1.5)}
    rows: list[tuple[str, str, Data, dict[str, Any]]] = [
        ("basic", "Each unit's direction has its own norm, and a gain of either sign.", (4, 3), {}),
        (
            "equal-sizes",
            "A square direction, so the wrong axis's norm fits.",
            (5, 5),
            {"bias": False},
        ),
        ("sequence-tanh", "Three axes and an activation.", (2, 3, 4), {"activation": "tanh"}),
        (
            "tiny-direction",
            "Norms near 1e-3, where an epsilon in the norm shows.",
            (4, 3),
            {"weights": gain | {"direction": Draw(high=1e-3)}},
        ),
    ]
    for name, about, x, more in rows:
        more = {"weights": gain} | more
        yield single(f"weightnorm_dense/{name}", about, {"x": x}, units=5, **more)


def _projections(
    batch: int, queries: int, keys: int, features: int, values: int
) -> dict[str, Data]:
    """The scores spread enough that the softmax is far from uniform."""
    return {
        "query": Draw((batch, queries, features), high=2),
        "key": Draw((batch, keys, features), high=2),
        "value": (batch, keys, values),
    }


def _attention() -> Iterator[Case]:
    cross, own = _projections(2, 3, 5, 6, 4), _projections(3, 5, 5, 6, 6)
    rows: list[tuple[str, str, dict[str, Data], dict[str, Any]]] = [
        ("basic", "One head, with fewer queries than keys.", cross, {}),
        ("heads", "The scale comes from the size of a head.", cross, {"heads": 2}),
        ("causal", "No query sees a later key.", own, {"causal": True}),
        (
            "lengths",
            "Keys in the padding get no weight and no gradient.",
            cross | {"lengths": [2, 5]},
            {"then": {"lengths": [4, 1]}},
        ),
        (
            "heads-causal-lengths",
            "Both masks, shared by as many heads as there are samples.",
            own | {"lengths": [3, 5, 1]},
            {"heads": 3, "causal": True},
        ),
        ("equal-sizes", EQUAL, _projections(4, 4, 4, 4, 4), {"heads": 2}),
        (
            "large-scores",
            "Scores near 100, where a naive exp overflows float32, yet no key takes all weight.",
            {
                "query": Draw((2, 4, 3), low=5, high=7, kind="positive"),
                "key": Draw((2, 7, 3), low=10, high=10.5, kind="positive"),
                "value": (2, 7, 5),
            },
            {},
        ),
        (
            "key-tail",
            "67 keys leave a vector tail. The second call has one query, as in decoding.",
            _projections(1, 3, 67, 4, 2),
            {"heads": 2, "then": _projections(2, 1, 5, 4, 2)},
        ),
        ("causal-tiles", TILES, _projections(1, 67, 67, 2, 1), {"causal": True}),
        ("lengths-tiles", TILES, _projections(2, 3, 67, 2, 1) | {"lengths": [35, 66]}, {}),
    ]
    for name, about, inputs, more in rows:
        yield single(f"attention/{name}", about, inputs, **more)


def _strict_masks() -> Iterator[Case]:
    """Forward only, since a backward pass would magnify its rounding by the size of the key."""
    for name, mask, causal in (("causal", {}, True), ("lengths", {"lengths": [1, 3]}, False)):
        key = draw(Draw(high=1 / 64), (2, 4, 2), seed_of(name))
        key[:, 0] = -120
        query = Draw((2, 4, 2), low=100, high=140, kind="positive")
        given: dict[str, Data] = {"query": query, "key": key, "value": (2, 4, 3), **mask}
        yield case(
            f"attention/{name}-low-scores",
            "A query sees one key, with a score near -20,000, so a mask of -10,000 hides nothing.",
            nodes=[node("attention", causal=causal)],
            steps=[step({f"attention/input/{k}": v for k, v in given.items()}, mode="infer")],
        )


def _biaffine() -> Iterator[Case]:
    unequal = {"x": (2, 3, 5), "other": (2, 4, 6)}
    for name, about, units, x_bias, other_bias in (
        ("both-biases", "A 1 on each side, as in a label scorer.", 7, True, True),
        ("x-bias", "One score and a 1 on x alone, as in an arc scorer.", 1, True, False),
        ("other-bias", "A 1 on the other side alone.", 2, False, True),
        ("no-bias", "A plain bilinear form.", 1, False, False),
    ):
        yield single(
            f"biaffine/{name}", about, unequal, units=units, x_bias=x_bias, other_bias=other_bias
        )
    yield single("biaffine/equal-sizes", EQUAL, {"x": (3, 3, 3), "other": (3, 3, 3)}, units=3)


def _weightless() -> Iterator[Case]:
    x = {"x": (2, 5, 6)}
    rows: list[tuple[str, str, str, Any, dict[str, Any]]] = [
        (
            "dropout-shared",
            "One mask serves every time step.",
            "dropout",
            x,
            {"rate": 0.25, "shared_axes": (1,)},
        ),
        (
            "positional-encoding",
            "Sines and cosines alternate. The second call is longer than the first.",
            "positional_encoding",
            x,
            {"then": {"x": (3, 9, 6)}},
        ),
        (
            "positional-encoding-odd",
            "An odd number of features ends on a sine, with another base.",
            "positional_encoding",
            {"x": (2, 4, 7)},
            {"base": 50.0},
        ),
        (
            "positional-encoding-long",
            "Positions past 256, which bfloat16 cannot count.",
            "positional_encoding",
            {"x": (1, 261, 2)},
            {},
        ),
        ("add", "Both terms get the whole gradient.", "add", x | {"other": (2, 5, 6)}, {}),
        ("concat", "The gradient is cut unequally.", "concat", x | {"other": (2, 5, 3)}, {}),
        (
            "reshape",
            "The order is row-major even though x is handed over column-major.",
            "reshape",
            x,
            {"shape": (4, 15), "views": {"input/x": "transposed"}},
        ),
    ]
    for name, about, op, inputs, more in rows:
        yield single(f"weightless/{name}", about, inputs, op=op, **more)

    given = {"dropout/input/x": (2, 5, 6)}
    training = step(given | {"dropout/upstream/y": Draw()})
    yield case(
        "weightless/dropout",
        "Each pass has its own mask, which is ignored at inference.",
        nodes=[node("dropout", rate=0.375)],
        steps=[training, step(given, mode="infer"), training],
    )
