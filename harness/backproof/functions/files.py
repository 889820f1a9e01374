"""Keep a function's goldens, and each failure with a script that shows it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from backproof.functions.failures import Trial
from backproof.functions.framework import Framework, Function
from backproof.functions.subject import Subject, origin
from backproof.judge.sharpness import role_sharpness
from backproof.judge.targets import targets
from backproof.model.case import prepare
from backproof.model.golden import Golden
from backproof.store.seal import Unreadable
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.files import write_atomically

SCRIPT = '''\
"""{title}

Run `python {script} [MODULE:KERNEL]` where the kernel can be imported. It exits with 1 while the
kernel is wrong.
"""

import pkgutil
import sys
from pathlib import Path

{imports}

KERNEL = {kernel!r}
KWARGS = {keywords}
CALLS = {calls!r}
INPUTS = {inputs!r}  # each with its dtype, if that is not the run's
VARIABLES = {variables!r}
STRIDES = {strides!r}
KEEPS_INPUTS = {keeps!r}


def named(found):
    if isinstance(found, tuple | list):
        found = {{f"y{{number}}": y for number, y in enumerate(found)}}
    return found if isinstance(found, dict) else {{"y": found}}


{run}

sys.path.insert(0, "")
target = sys.argv[1] if sys.argv[1:] else KERNEL or sys.exit("name the kernel as MODULE:KERNEL")
saved, actual = run(pkgutil.resolve_name(target), Path(__file__).with_suffix(".safetensors"))
wrong = False
for name, found in actual.items():
    expected = saved.get(f"expected/0/{{name}}", saved.get(f"0/{{name}}"))
    if expected is None or found.shape != expected.shape:
        sys.exit(f"{{name}} is not expected with the shape {{list(found.shape)}}")
    error = abs(found - expected)
    if off := int((~(error <= saved.get(f"tolerance/0/{{name}}", 0))).sum()):
        print(f"{{name}}: {{off}} elements are off, by up to {{float(error.max()):.3g}}")
        wrong = True
sys.exit(int(wrong))
'''


def save_goldens(folder: Path, goldens: Iterable[Golden], dtypes: Sequence[str]) -> None:
    """Each is offered in those of the dtypes in which it is sharp, as any golden is."""
    from backproof.store.codec import decode, encode  # HDF5 is slow to import

    suite = Suite(folder)
    for golden in goldens:
        stable = (dtype for dtype in dtypes if dtype in golden.dtypes)
        if sharp := tuple(d for d in stable if min(role_sharpness(golden, d).values()) > 1):
            try:
                decode(data := encode(replace(golden, dtypes=sharp)))
            except TypeError as error:
                raise BackproofError(
                    f"only keyword arguments that JSON can hold can be saved: {error}"
                ) from None
            except Unreadable as error:
                raise BackproofError(f"{golden.case.id} cannot be saved: {error}") from None
            suite.save(golden.case.id, data)


def dump_failure(
    folder: Path, trial: Trial, framework: Framework, kernel: Function, subject: Subject
) -> Path:
    from backproof.reports.dump import write_dump

    case, dtype = trial.golden.case, trial.result.dtype
    plain = msgspec.to_builtins(subject.keywords, enc_hook=repr)
    nodes = tuple(
        msgspec.structs.replace(n, options=n.options | {"keywords": plain}) for n in case.nodes
    )
    wanted = targets(trial.golden, dtype)
    path = write_dump(
        folder, msgspec.structs.replace(case, nodes=nodes), dtype, trial.replay, wanted
    )
    (step,), (module, name) = prepare(case, dtype).steps, origin(kernel)
    variables = [k for k in subject.variables if f"{subject.name}/input/{k}" not in case.frozen]
    imports, run = framework.script.split("\n\n\n", 1)
    script = SCRIPT.format(
        title=f"Shows that a kernel fails {case.id} in {dtype}.",
        script=path.with_suffix(".py").name,
        imports=imports,
        kernel="" if module in ("", "__main__") or "<" in name else f"{module}:{name}",
        keywords=repr(subject.keywords),
        calls=[node.name for node in case.nodes],
        inputs={
            port: subject.given[port].dtype.name if kind in ("index", "mask") else None
            for port, kind in subject.kinds.items()
        },
        variables=variables if step.differentiates else [],
        strides={
            name: [stride // step.tensors[name].itemsize for stride in step.tensors[name].strides]
            for name in case.strides
        },
        keeps=trial.variant == "overwrite",
        run=run,
    )
    write_atomically(path.with_suffix(".py"), script.encode())
    return path
