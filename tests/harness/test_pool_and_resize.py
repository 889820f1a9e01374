"""What goldens cannot show of pooling and resizing: the options and shapes that are refused."""

import pytest

from backproof.generate.authoring import case, node, step
from backproof.system.errors import InvalidCase

WINDOW = {"kernel_size": (2, 2)}


@pytest.mark.parametrize(
    ("op", "options", "shape", "message"),
    [
        ("pool", {"strides": (2,)}, (1, 4, 1), "need a kernel_size"),
        ("pool", {"ceil_mode": True}, (1, 4, 1), "need a kernel_size"),
        ("pool", WINDOW | {"strides": (1,)}, (1, 4, 4, 1), "need 2 entries"),
        ("pool", WINDOW | {"padding": ((1, 1),)}, (1, 4, 4, 1), "need 2 entries"),
        ("pool", WINDOW | {"padding": ((0, 0), (0, 2))}, (1, 4, 4, 1), "a window holds no input"),
        ("pool", WINDOW | {"padding": "same", "ceil_mode": True}, (1, 4, 4, 1), "ceil_mode needs"),
        ("pool", WINDOW | {"count_include_pad": True}, (1, 4, 4, 1), "needs mode=average"),
        ("pool", {"mode": "average", "ties": "shared"}, (1, 4, 1), "needs mode=max"),
        ("pool", WINDOW, (1, 4, 1, 1), "does not fit"),
        ("pool", WINDOW, (1, 4, 1), "needs 4 axes"),
        ("pool", {}, (4, 1), "needs 3 or 4 or 5 axes"),
        ("pool", {}, (1, 0, 1), "axis 1 of pool/input/x cannot be empty"),
        ("resize", {"size": (2, 2)}, (1, 4, 1), "needs 4 axes"),
        ("resize", {"size": (0,)}, (1, 4, 1), "size"),
        ("resize", {"size": (2,)}, (1, 0, 1), "axis 1 of resize/input/x cannot be empty"),
    ],
)
def test_what_means_nothing_is_refused(op, options, shape, message):
    with pytest.raises(InvalidCase, match=message):
        case("mine/x", nodes=[node(op, **options)], steps=[step({f"{op}/input/x": shape})])
