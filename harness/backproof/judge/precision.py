"""Judge a float32 run whose matrix products round their factors to fewer bits."""

from dataclasses import replace

from backproof.model.golden import Golden
from backproof.model.spec import declaration_of
from backproof.tensors.dtypes import PRECISIONS


def at_precision(golden: Golden, precision: str) -> Golden:
    """A case with products gets the tolerance of the 16-bit dtype with as many digits.

    If it is not offered in that dtype, such rounding is too much for it, and it leaves float32.
    """
    like = PRECISIONS[precision]
    if like == "float32" or not any(declaration_of(node).multiplies for node in golden.case.nodes):
        return golden
    dtypes = tuple(dtype for dtype in golden.dtypes if dtype != "float32" or like in golden.dtypes)
    return replace(golden, dtypes=dtypes, float32_as=like)
