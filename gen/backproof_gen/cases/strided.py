"""Each layer on arrays that are not row-major, as a transpose before or after it leaves them."""

from collections.abc import Iterator

from msgspec.structs import replace

from backproof import Case
from backproof_gen.cases.recurrent_words import Call, recurrent_case
from backproof_gen.cases.single import single

NAME = "column-major"
ABOUT = "The inputs, the weights and the upstream gradients are handed over column-major."


def cases() -> Iterator[Case]:
    for case in _layers():
        given = case.initial | case.steps[0].tensors
        yield replace(case, strides={k: "transposed" for k, v in given.items() if v.ndim > 1})


def _layers() -> Iterator[Case]:
    for op in ("rnn", "lstm", "gru"):
        yield recurrent_case(op, NAME, "state", ABOUT, calls=[Call()])
    for op in ("conv", "conv_transpose"):
        yield single(f"{op}/{NAME}", ABOUT, {"x": (3, 5, 4, 2)}, filters=6, kernel_size=(3, 2))
    for op in ("dense", "weightnorm_dense"):
        yield single(f"{op}/{NAME}", ABOUT, {"x": (4, 3)}, units=5)
    yield single(f"row_conv/{NAME}", ABOUT, {"x": (2, 6, 4)}, context=3)
    yield single(f"embedding/{NAME}", ABOUT, {"indices": [[1, 4, 0], [3, 2, 4]]}, rows=6, units=5)
    yield single(f"hsigmoid/{NAME}", ABOUT, {"x": (3, 5), "target": [2, 0, 3]}, classes=4)
    yield single(f"biaffine/{NAME}", ABOUT, {"x": (2, 3, 5), "other": (2, 4, 6)}, units=2)
    yield single(
        f"attention/{NAME}", ABOUT, {"query": (2, 3, 4), "key": (2, 5, 4), "value": (2, 5, 4)}
    )
