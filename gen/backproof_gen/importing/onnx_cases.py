"""Find the recurrent and optimizer cases of the installed onnx package, and convert them."""

import warnings
from typing import Any

import numpy as np

from backproof.generate.calibration import Refused
from backproof.model.golden import Golden
from backproof.system.errors import BackproofError, InvalidCase, Unsupported
from backproof_gen.importing.adoption import adopt
from backproof_gen.importing.onnx_ops import CONVERTERS, Call


def import_cases() -> tuple[list[Golden], dict[str, str]]:
    """Return the goldens, and for each case that was left out the reason."""
    try:
        from onnx.backend.test.case.node import collect_testcases
    except ImportError as error:
        raise BackproofError(
            f"cannot load onnx: {error}. "
            "Install the onnxruntime extra: pip install 'backproof[onnxruntime]'"
        ) from None
    with warnings.catch_warnings(action="ignore"):  # other ops' cases divide by zero on purpose
        tests = collect_testcases()
    goldens, left_out = [], {}
    for test in tests:
        if any(node.op_type in CONVERTERS for node in test.model.graph.node):
            try:
                goldens.append(convert(test))
            except (Unsupported, InvalidCase, Refused) as reason:
                left_out[f"onnx/{test.name}"] = str(reason)
    return goldens, left_out


def convert(test: Any) -> Golden:
    """Convert one of onnx's `TestCase` objects."""
    import onnx

    graph = test.model.graph
    if len(graph.node) != 1 or len(test.data_sets) != 1:
        raise Unsupported("it has several nodes or data sets")
    [node], [(inputs, outputs)] = graph.node, test.data_sets
    ports = zip([*graph.input, *graph.output], [*inputs, *outputs], strict=True)
    values = {port.name: np.asarray(value) for port, value in ports}
    if values[node.input[0]].dtype != np.float32:
        raise Unsupported("it is not in float32")
    call = Call(
        f"onnx/{test.name}",
        node.op_type,
        {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute},
        {place: values[name] for place, name in enumerate(node.input) if name},
        {place: values[name] for place, name in enumerate(node.output) if name},
    )
    case, recorded = CONVERTERS[node.op_type](call)
    for name in call.attributes:
        raise Unsupported(f"the attribute {name} is not converted")
    return adopt(case, {0: recorded}, f"onnx {onnx.__version__}")
