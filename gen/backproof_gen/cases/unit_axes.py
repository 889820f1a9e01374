"""Axes of size 1, which a squeeze drops, a broadcast stretches, and any stride fits."""

from collections.abc import Iterator, Mapping
from typing import Any

from backproof import Case
from backproof.tensors.arrays import Shape
from backproof.tensors.names import role_of
from backproof_gen import case, node, step
from backproof_gen.cases.specimens import SPECIMENS, Specimen

ONE = (1,)
# For each op: the axes that its weights fix, and the options that size its weights.
FIXED: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "rnn": (("features",), {"units": 1}),
    "lstm": (("features",), {"units": 1}),
    "gru": (("features",), {"units": 1}),
    "dense": (("features",), {"units": 1}),
    "weightnorm_dense": (("features",), {"units": 1}),
    "conv": (("channels",), {"filters": 1, "kernel_size": (1, 1)}),
    "conv_transpose": (("channels",), {"filters": 1, "kernel_size": (1, 1)}),
    "row_conv": (("features",), {"context": 1}),
    "embedding": ((), {"rows": 1, "units": 1}),
    "hsigmoid": (("features",), {"classes": 2}),
    "biaffine": (("features", "others"), {"units": 1}),
}
IN_TURN = "Each other axis of the inputs has the size 1 in turn"


def cases() -> Iterator[Case]:
    for op, (axes, options) in FIXED.items():
        specimen = SPECIMENS[op]
        if op == "weightnorm_dense":
            # Of one feature the direction's gradient is only rounding, so it keeps the usual four.
            yield _case(specimen, "size-1-inputs", "Each leading axis is 1 in turn.", axes)
        elif axes:
            narrow = specimen.but(dict.fromkeys(axes, ONE))
            # A window of two taps needs padding to fit an axis of size 1.
            narrow = narrow.but(padding=((1, 0), (0, 1))) if op == "conv" else narrow
            yield _case(narrow, "size-1-inputs", f"One input feature. {IN_TURN}.", axes)
        sized = " and ".join(options)
        about = f"The least {sized}, with inputs of the usual size and then of the least."
        least = specimen.but(**options)
        steps = [least.tensors(), least.but(_all_ones(least, axes)).tensors()]
        yield least.case("size-1-weights", about, steps)

    about = "Each axis of the inputs has the size 1 in turn."
    attention = SPECIMENS["attention"].but(heads=1)
    yield _case(attention, "size-1-inputs", "Each axis but the keys is 1 in turn.", ("keys",))
    one_key = attention.but({"keys": ONE}).tensors()
    yield case(
        "attention/size-1-keys",
        "One key takes all the weight. Forward only: the scores' gradient would be only rounding.",
        nodes=[node("attention")],
        steps=[step({k: v for k, v in one_key.items() if role_of(k) == "input"}, mode="infer")],
    )
    for op in ("embedding", "dropout", "positional_encoding", "add", "concat"):
        yield _case(SPECIMENS[op], "size-1-inputs", about)
    reshape = SPECIMENS["reshape"].but(shape=(1, 6, 1))
    steps = [reshape.but({"...": shape}).tensors() for shape in ((1, 6), (2, 1, 3), (6, 1))]
    yield reshape.case("size-1-inputs", "Axes of size 1 come and go.", steps)
    yield from _norms_and_losses()


def _norms_and_losses() -> Iterator[Case]:
    for op in ("layer_norm", "rms_norm"):
        rows = Specimen(op, {"...": (2, 3), "features": (5,)})
        yield _case(rows, "size-1-rows", "Each leading axis is 1 in turn.", ("features",))
    image = {"batch": (2,), "...": (3, 2), "channels": ONE}
    for specimen in (
        Specimen("group_norm", image, {"groups": 1}),
        Specimen("batch_norm", image),
        Specimen("resize", image, {"size": (4, 3), "mode": "linear"}, "resize"),
    ):
        yield _case(specimen, "size-1-channels", f"One channel. {IN_TURN}.", ("channels",))
    for op in ("binary_cross_entropy", "kl_divergence", "regression_loss", "linear_cross_entropy"):
        options = {"reduction": "none"} | ({"classes": 3} if op.startswith("linear") else {})
        sizes = {"...": (2, 1), "labels": ONE, "features": (2,)}
        terms = Specimen(op, sizes, options, "loss")
        yield terms.case("size-1-terms", "Unreduced, with an axis of size 1.", [terms.tensors()])


def _all_ones(specimen: Specimen, fixed: tuple[str, ...]) -> Mapping[str, Shape]:
    return {axis: ONE * len(sizes) for axis, sizes in specimen.sizes.items() if axis not in fixed}


def _case(specimen: Specimen, name: str, about: str, fixed: tuple[str, ...] = ()) -> Case:
    steps = [
        specimen.but({axis: (*sizes[:at], 1, *sizes[at + 1 :])}).tensors()
        for axis, sizes in specimen.sizes.items()
        if axis not in fixed
        for at in range(len(sizes))
    ]
    return specimen.case(name, about, steps)
