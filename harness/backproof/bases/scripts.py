"""Short scripts that replay a dumped failure with the framework alone."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from backproof.bases.plain_op import PlainOp
from backproof.model.case import Case, carried_ports, prepare
from backproof.model.gradients import unneeded, variables
from backproof.model.options import rule_of
from backproof.tensors.names import gradient_of, parse, role_of

FRAME = '''\
"""Shows that {name} fails {id} in {dtype}, with the tensors in the file of the same name.

The argument, `MODULE:NAME` or `FILE.py:NAME`, says where it is. The status is 1 while it is wrong.
"""

import pkgutil
import runpy
import sys
from pathlib import Path

{imports}

TARGET = {target!r}
{constants}


{run}

sys.path.insert(0, "")
target = sys.argv[1] if sys.argv[1:] else TARGET or sys.exit("name it as MODULE:NAME")
source, _, name = target.rpartition(":")
if source.endswith(".py"):
    sys.path.insert(0, str(Path(source).parent))
subject = runpy.run_path(source)[name] if source.endswith(".py") else pkgutil.resolve_name(target)
saved, actual = run(subject, Path(__file__).with_suffix(".safetensors"))
wrong = False
for name, found in actual.items():
    if (expected := saved.get(f"expected/{{name}}", saved.get(name))) is None:
        continue
    if found.shape != expected.shape:
        sys.exit(f"{{name}} has the shape {{list(found.shape)}}, not {{list(expected.shape)}}")
    error = abs(found - expected)
    if off := int((~(error <= saved.get(f"tolerance/{{name}}", 0))).sum()):
        print(f"{{name}}: {{off}} elements are off, by up to {{float(error.max()):.3g}}")
        wrong = True
sys.exit(int(wrong))
'''


def op_script(source: str, op: PlainOp, case: Case, dtype: str, device: str) -> str:
    """`source` has imports, two blank lines, and `run(function, path)`."""
    linked = any(step.accumulate or any(carried_ports(case, step)) for step in case.steps)
    if len(case.nodes) > 1 or case.loss or case.optimizer or case.tied or linked:
        return ""
    (node,), calls = case.nodes, []
    for number, step in enumerate(case.steps):
        names = {
            parse(k).tensor: k
            for k in step.tensors | case.weights
            if role_of(k) in ("input", "weight")
        }
        arguments = op.arguments(node, step.mode == "train", names)
        tensors = {port: name for port, name in names.items() if port in arguments}
        moved = variables(case, step, node) - unneeded(case, step) if step.differentiates else set()
        keys = {k: f"{'initial' if v in case.initial else number}/{v}" for k, v in tensors.items()}
        gradients = {k: f"{number}/{gradient_of(v)}" for k, v in tensors.items() if v in moved}
        options = {name: value for name, value in arguments.items() if name not in tensors}
        calls.append((f"{number}/{node.name}", keys, options, gradients))
    return _script(source, op.function, case, dtype, {}, DEVICE=device, CALLS=calls)


def optimizer_script(
    source: str,
    optimizer: Callable[..., Any],
    keywords: Mapping[str, Any],
    case: Case,
    dtype: str,
    device: str,
    *,
    rate: str = "",
    keeps_gradients: bool = False,
) -> str:
    """`rate` is the argument for the learning rate, if each step sets that."""
    assert case.optimizer
    constants = {
        "DEVICE": device,
        "WEIGHTS": list(case.weights),
        "RATE": rate,
        "RATES": [step.learning_rate for step in case.steps],
        "RELOAD_AFTER": getattr(rule_of(case.optimizer), "reload_after", 0),
        "KEEPS_GRADIENTS": keeps_gradients,
    }
    return _script(source, optimizer, case, dtype, keywords, **constants)


def _script(
    source: str,
    subject: Callable[..., Any],
    case: Case,
    dtype: str,
    keywords: Mapping[str, Any],
    **constants: Any,
) -> str:
    if isinstance(subject, partial) and not subject.args:
        keywords = {**subject.keywords, **keywords}
        subject = subject.func
    case = prepare(case, dtype) if case.strides else case
    given = case.initial | {k: v for step in case.steps for k, v in step.tensors.items()}
    strides = {
        k: [n // v.itemsize for n in v.strides] for k, v in given.items() if k in case.strides
    }
    constants |= {"KEYWORDS": dict(keywords), "STRIDES": strides}
    imports, run = source.split("\n\n\n", 1)
    return FRAME.format(
        name=getattr(subject, "__name__", "the code").strip("<>"),
        id=case.id,
        dtype=dtype,
        imports=imports,
        target=_target(subject),
        constants="\n".join(f"{name} = {_literal(value)}" for name, value in constants.items()),
        run=run,
    )


def _literal(value: object) -> str:
    """A function, such as a schedule, has no source to write, and leaves a gap to fill in."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_literal(v)}" for k, v in value.items()) + "}"
    return "..." if callable(value) else repr(value)


def _target(subject: Callable[..., Any]) -> str:
    """Empty for what cannot be imported, such as a lambda."""
    module = sys.modules.get(getattr(subject, "__module__", ""))
    name = getattr(subject, "__name__", "")
    if module is None or getattr(module, name, None) is not subject:
        return ""
    is_file = not getattr(module, "__package__", None) and getattr(module, "__file__", None)
    return f"{is_file or module.__name__}:{name}"
