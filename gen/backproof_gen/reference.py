"""Write docs/reference.md from the declarations: `python -m backproof_gen.reference`."""

import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec.inspect as types
from msgspec import NODEFAULT

from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.ops.activations import EQUATIONS
from backproof.ops.declaration import Op, Options

INTRODUCTION = """\
# Reference

<!-- Generated from the declarations by `make docs`. -->

Each op's equations, options and tensors. Arrays are row-major. [Backends](backends.md) explains
how tensors are named: the input `x` of a node `a` has the gradient `a/dx/x`, and so on. It also
defines [the training step](backends.md#the-training-step): tied and frozen weights, accumulation
and master weights. An input may be empty along `batch`, unless its op says otherwise. A label may
not.

These kinds of tensor have no gradient:

| Kind | Holds |
|---|---|
| index | Integers, in int64. |
| mask | 0 and 1, in the run's dtype. It is ignored at inference. |
| constant | Real numbers, such as a loss's targets. |
| state | Real numbers that the op updates. The first step gives the input, and a later step that \
does not takes it from the previous step's output. |
"""
CASE_LOSSES = """\
## Losses

A case's `loss` takes the last node's `y` and a label of the same shape, and its upstream gradient
is 1. Losses with options, such as [`cross_entropy`](#cross_entropy), are ops.
"""
SHARDING = """\
## Sharding

`case.mesh` names the axes of a process mesh with their sizes; ranks count through it in row-major
order. `case.placements` gives, for an input or weight, the mesh axis that splits each of its axes,
or null. A tensor that it leaves out is replicated. An axis of size `n` is split over `r` ranks as
`torch.chunk` does it: pieces of `ceil(n / r)` from the front, so the last may be short or empty.

A backend yields its tensors gathered. At each step it also yields two integer tensors for every
weight and given input, which are compared exactly:

| Tensor | Shape | Holds |
|---|---|---|
| `<node>/placement/<name>.mapping` | [axes] | The mesh axis that splits each axis, or -1. |
| `<node>/placement/<name>.shapes` | [ranks, axes] | Each rank's local shape. |

Mesh axes count from 0. On 2 ranks, an [8, 8] weight split on its first axis has the mapping [0, -1]
and the shapes [[4, 8], [4, 8]].
"""


def page() -> str:
    parts = [INTRODUCTION, "## Ops\n", _index(OPS), *_sections(OPS)]
    parts += ["## Activations\n", _equations(EQUATIONS)]
    parts += [CASE_LOSSES, _equations({k: v.equation for k, v in LOSSES.items()})]
    parts += ["## Optimizers\n", _index(OPTIMIZERS)]
    parts += ["A slot has the name that it has in the equations.\n", *_sections(OPTIMIZERS)]
    return "\n".join([*parts, SHARDING])


def _index(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"[`{name}`](#{name})" for name in names), 100) + "\n"


def _sections(table: Mapping[str, type[Options]]) -> Iterator[str]:
    described = set()
    for name, kind in table.items():
        family = next((base for base in kind.__mro__ if vars(base).get("family")), None)
        if family and family not in described:
            described.add(family)
            yield from _section(kind.family, family, None)
        yield from _section(f"`{name}`", kind, family)


def _section(heading: str, kind: type[Options], family: type[Options] | None) -> Iterator[str]:
    yield f"### {heading}\n"
    yield f"{_prose(kind)}\n"
    if family:
        anchor = family.family.lower().replace(" ", "-")
        yield f"All of [{family.family}](#{anchor}) applies too.\n"
    for header, rows_of in (
        (("Option", "Values", "Default", "Meaning"), _options),
        (("Tensor", "Is", "Axes"), _tensors),
    ):
        shared = list(rows_of(family)) if family else []
        if rows := [row for row in rows_of(kind) if row not in shared]:
            yield _table(header, rows)
    if issubclass(kind, Op) and kind.may_be_empty != Op.may_be_empty:
        axes = ", ".join(f"`{axis}`" for axis in kind.may_be_empty)
        yield f"May be empty along: {axes}.\n" if axes else "No input may be empty.\n"


def _prose(kind: type[Options]) -> str:
    """The docstring, without the indentation of its source."""
    first, _, rest = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")
    # A formatter flattens equations that nothing follows, so what ends as no sentence is one.
    paragraphs = [
        text if text.endswith((".", ":")) else f"```text\n{textwrap.dedent(text)}\n```"
        for text in filter(None, rest.split("\n\n"))
    ]
    return "\n\n".join([first, *paragraphs])


def _options(kind: type[Options]) -> Iterator[Sequence[str]]:
    info: Any = types.type_info(kind)
    for field in info.fields:
        default = "required" if field.default is NODEFAULT else f"`{json.dumps(field.default)}`"
        meaning = field.type.extra_json_schema["description"]
        yield f"`{field.name}`", _values(field.type), default, meaning


def _values(kind: Any) -> str:
    if isinstance(kind, types.Metadata):
        return _values(kind.type)
    if isinstance(kind, types.UnionType):
        return " or ".join(map(_values, kind.types))
    if isinstance(kind, types.LiteralType):
        if set(kind.values) == set(EQUATIONS):
            return "an [activation](#activations)"
        return ", ".join(f"`{value}`" for value in kind.values)
    if isinstance(kind, types.VarTupleType):
        return (
            "list of pairs" if isinstance(kind.item_type, types.TupleType) else "list of integers"
        )
    if isinstance(kind, types.TupleType):
        return "pair of integers"
    names = {"IntType": "integer", "FloatType": "number", "BoolType": "boolean", "NoneType": "null"}
    name = names[type(kind).__name__]
    signs = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
    bounds = [
        f"{sign} {bound:,}"
        for key, sign in signs.items()
        if (bound := getattr(kind, key, None)) is not None
    ]
    return f"{name} {' and '.join(bounds)}".rstrip()


def _tensors(kind: type[Options]) -> Iterator[Sequence[str]]:
    if issubclass(kind, Op):
        for role in ("input", "weight", "output"):
            for name, tensor in getattr(kind, f"{role}s", {}).items():
                words = ["optional"] * tensor.optional + [tensor.kind] * (tensor.kind != "real")
                notes = [tensor.note, "may hold -inf" * tensor.maskable]
                layout = ", ".join(filter(None, [f"[{', '.join(tensor.axes)}]", *notes]))
                yield f"`{name}`", " ".join([*words, role]), layout


def _equations(table: Mapping[str, str]) -> str:
    return _table(("Name", "Value"), [(f"`{name}`", text) for name, text in table.items()])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], f"|{'---|' * len(header)}\n", *lines[1:]])


if __name__ == "__main__":
    print(page(), end="")
