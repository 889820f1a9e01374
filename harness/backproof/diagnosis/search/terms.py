"""The changes that are tried at one place in the reference's source, from the likeliest down."""

import ast
from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations
from types import FunctionType
from typing import Any

import numpy as np

from backproof.diagnosis.search import moves
from backproof.diagnosis.search.change import Change, with_count
from backproof.diagnosis.search.equations import called, expression, is_cast, text
from backproof.diagnosis.search.mutation import changes, replaced, sites, with_fields
from backproof.diagnosis.search.term import Term, quoted, written
from backproof.diagnosis.search.tracing import Site
from backproof.diagnosis.search.unknowns import Unknown

LARGEST_COUNT = 1024
"""A larger integer is put in no other's place, where it might size an array or a loop."""
PRODUCTS, SUMS = (ast.Mult, ast.Div, ast.MatMult), (ast.Add, ast.Sub)
KINDRED = [
    ("np.maximum", "np.minimum", "np.add"),
    ("max", "min"),
    ("np.sin", "np.cos"),
    ("np.floor", "np.ceil", "np.round", "np.trunc"),
    ("np.sum", "np.mean", "np.max"),
    ("np.zeros_like", "np.ones_like"),
    ("np.zeros", "np.ones"),
    ("np.exp", "np.exp2", "np.expm1", "abs"),
    ("np.log", "np.log2", "np.log10", "np.log1p"),
    ("np.tanh", "hook.sigmoid", "hook.silu", "hook.softplus", "np.exp"),
    ("np.sqrt", "np.square", "abs"),
]
"""Functions that are mixed up with each other."""
STAND_INS = {
    "at": ["hook.assign_at"],
    "add_rows": ["hook.assign_rows", "hook.average_rows"],
    "repeat": ["hook.tile"],
    "argmax": ["hook.last_argmax", "np.argmin"],
    "normal_cdf": ["hook.sigmoid", "np.tanh"],
    "sigmoid": ["hook.normal_cdf", "np.tanh", "hook.silu", "hook.softplus", "np.exp"],
    "sum": ["np.mean", "np.max"],
    "max": ["np.min", "np.sum", "np.mean"],
}
"""By the name of a function or a method, whose array becomes the first argument."""
FUNCTIONS = (
    *("1 - E", "E ** 2", "np.sqrt(E)", "abs(E)", "1 / E", "np.exp(E)", "np.log(E)", "np.sign(E)"),
    *("np.maximum(E, 0)", "np.minimum(E, 0)", "np.minimum(E, 1)", "np.maximum(E, 1)"),
    *("np.floor(E)", "np.round(E)", "np.ceil(E)"),
)
ACTIVATIONS = ("np.tanh(E)", "hook.sigmoid(E)", "hook.silu(E)", "hook.softplus(E)")
STALE = ("hook.last_step(E, 0)", "hook.last_step(E)", "hook.first_step(E)", "hook.all_steps(E)")
TURNS = (
    *("hook.last_turn(E, 0)", "hook.last_turn(E)", "hook.first_turn(E)"),
    *("hook.only_first_turn(E)", "hook.without_first_turn(E)"),
)
BY_WEIGHT = ("hook.if_matrix(E)",)
PARTS = (":1", "-1:", ":-1", "1:")
PAD_MODES = ("edge", "reflect", "wrap")
HALVES = ("float16", "bfloat16")


def kind_of(value: Any) -> str:
    if isinstance(value, bool | int | float | np.generic | np.ndarray):
        return {"b": "truth", "i": "count", "u": "count"}.get(np.asarray(value).dtype.kind, "real")
    return type(value).__name__


def poisoned(site: Site) -> Change | None:
    """A wrong value in place of the site's, to see how far it spreads."""
    template = {"real": "E * np.nan", "count": "E - 1", "truth": "np.logical_not(E)"}
    return written(site, template[kind]) if (kind := kind_of(site.value)) in template else None


def _is_variable(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_variable(node.value)
    return isinstance(node, ast.Name | ast.Attribute)


def _within(site: Site, operators: tuple[type, ...]) -> bool:
    """Whether the site is an operand of one of these, so that a change above it does the same."""
    return isinstance(site.parent, ast.BinOp) and isinstance(site.parent.op, operators)


def _is_number(site: Site) -> bool:
    return kind_of(site.value) in ("real", "count") and not is_cast(site.node)


def _is_amount(site: Site) -> bool:
    """A real number, or a count that takes part in arithmetic."""
    if kind_of(site.value) == "count":
        return _within(site, (ast.Div, ast.Pow, ast.Mult, *SUMS)) and not isinstance(
            site.node, ast.Constant
        )
    return _is_number(site)


def dropped(site: Site) -> Iterator[Change]:
    """A term, factor, call or statement is missing, or a branch is always or never taken."""
    node = site.node
    for new in () if is_cast(node) else changes(node, site.path[-1][0]):
        if isinstance(new, ast.Pass) or new in ast.iter_child_nodes(node):
            yield Term(site, new)
    if not is_cast(node) and (
        _arguments(site) != getattr(node, "args", []) or _arguments(site)[1:]
    ):
        yield from (Term(site, one) for one in _arguments(site)[:3])
    minuend = _within(site, (ast.Sub,)) and site.parent.left is node
    if kind_of(site.value) == "truth" or site.path[-1][0] == "test":
        whole = (
            ["np.zeros_like(E)", "np.ones_like(E)"] if np.ndim(site.value) else ["False", "True"]
        )
        yield from (written(site, one) for one in whole)
    elif kind_of(site.value) == "real" and (minuend or not _within(site, (*PRODUCTS, *SUMS))):
        zero = expression("np.zeros_like(E)" if np.ndim(site.value) else "0", E=node)
        place = f" in {quoted(site.parent)}" * isinstance(site.parent, ast.Call)
        yield Term(site, zero, words=f"{quoted(node)} is zero{place}")
        if not np.ndim(site.value) and isinstance(site.parent, ast.Call):  # It may be a limit.
            yield written(site, "np.inf" if site.value > 0 else "-np.inf")


def _is_array(node: ast.AST, site: Site) -> bool:
    """Whether a call on this is a method of an array, and not of a module or a layer."""
    source = ast.unparse(node)
    return isinstance(site.scope.get(source), np.ndarray) or not _is_variable(node)


def slips(site: Site) -> Iterator[Change]:
    """Another operator, sign, function or order, a bracket in another place, or off by one."""
    node = site.node
    for new in () if is_cast(node) else changes(node, site.path[-1][0]):
        made = isinstance(new, ast.Pass) or new in ast.iter_child_nodes(node)
        if not made and not (isinstance(new, ast.Constant) and type(new.value) is not int):
            yield Term(site, new)
    yield from (Term(site, new) for new in (*_regrouped(node), *_other_functions(site)))
    yield from _reordered(site)
    yield from _regrouped_across(site)
    yield from _before_update(site)
    yield from _without_squares(site)
    yield from _other_mode(site)
    kind = kind_of(site.value)
    if isinstance(node, ast.List) and len(node.elts) == 2 and isinstance(node.ctx, ast.Load):
        yield Term(site, with_fields(node, elts=node.elts[::-1]))
    if kind == "count" and not isinstance(node, ast.Constant):
        yield from (written(site, template) for template in ("E - 1", "E + 1", "1", "0", "-1"))
    elif kind == "real" and not _within(site, PRODUCTS) and not is_cast(node):
        yield written(site, "-E")
        if _is_variable(node) and not np.ndim(site.value):
            yield written(site, "1")
    elif kind == "truth" and np.ndim(site.value):
        yield written(site, "~E")
    elif isinstance(site.value, list) and site.value[1:]:
        yield written(site, "E[::-1]")
    if kind == "real" and _is_variable(node) and np.ndim(site.value) > 2:
        yield written(site, "hook.flip_taps(E)")
    if called(site.parent) == "sum" and site.path[-1] == ("args", 1):
        yield written(site, "None")
    for mode in PAD_MODES if called(node) == "pad" else ():
        yield Term(site, with_fields(node, keywords=[ast.keyword("mode", ast.Constant(mode))]))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        yield written(site, "(A + B - 1) // B", A=node.left, B=node.right)


def _regrouped(node: ast.AST) -> Iterator[ast.AST]:
    """A term moves into or out of a call or a bracket."""
    match node:
        case ast.Call(args=[ast.BinOp(a, op, b), *rest]) if not is_cast(node):
            yield ast.BinOp(with_fields(node, args=[a, *rest]), op, b)
            yield ast.BinOp(a, op, with_fields(node, args=[b, *rest]))
        case ast.Call(args=[ast.Call(args=[a, *inner_rest]) as inner, *rest]):
            yield with_fields(inner, args=[with_fields(node, args=[a, *rest]), *inner_rest])
    if not isinstance(node, ast.BinOp):
        return
    for side in ("left", "right"):
        match getattr(node, side):
            case ast.Call(args=[a, *rest]) as call:
                yield with_fields(call, args=[with_fields(node, **{side: a}), *rest])
            case ast.BinOp(a, op, b) if isinstance(op, SUMS) != isinstance(node.op, SUMS):
                yield ast.BinOp(with_fields(node, **{side: a}), op, b)
                yield ast.BinOp(a, op, with_fields(node, **{side: b}))


def _regrouped_across(site: Site) -> Iterator[Change]:
    """The same, with a variable's latest definition written out, as if it were one equation."""
    if not _is_variable(site.node) or not isinstance(site.parent, ast.BinOp | ast.Call):
        return
    name, line = ast.unparse(site.node), site.node.lineno
    earlier = [
        node
        for node in ast.walk(site.function.tree)
        if isinstance(node, ast.Assign)
        and node.lineno < line
        and name in map(ast.unparse, node.targets)
    ]
    if earlier:
        definition = max(earlier, key=lambda node: node.lineno).value
        if _reads(definition, name):  # Written out, `w = f(w)` would apply `f` twice.
            return
        whole = replaced(site.parent, site.path[-1:], definition)
        for new in _regrouped(whole):
            yield Term(site, new, 1, f"{quoted(whole)} is computed as {quoted(new, 'below')}")


def _before_update(site: Site) -> Iterator[Change]:
    """An entry that the function updates in a table that it is given, such as a slot."""
    tree = site.function.tree
    arrays = isinstance(site.value, np.ndarray)
    for table in (one.arg for one in tree.args.args if arrays):
        entries = site.scope.get(table)
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if value is site.value:
                old = f"old.get({key!r}, 0)"
                read = old if _is_variable(site.node) else f"hook.instead(E, {old})"
                new: Any = replaced(tree, site.path, expression(read, E=site.node))
                body = [*ast.parse(f"old = dict({table})").body, *new.body]
                words = f"{quoted(site.node)} is `{key}` as it was before this update"
                yield Term(site, with_fields(tree, body=body), len(site.path), words)


def _other_mode(site: Site) -> Iterator[Change]:
    """The backward pass misreads a flag that the layer keeps, and several branches may test."""
    if isinstance(site.value, bool) and not site.in_forward:
        match site.node:
            case ast.Attribute(ast.Name("self"), flag):
                tree, wrong = site.function.tree, not site.value
                body = [*ast.parse(f"self.{flag} = {wrong}").body, *tree.body]
                words = f"`{flag}` is taken as `{wrong}` for the rest of the backward pass"
                yield Term(site, with_fields(tree, body=body), len(site.path), words)


def _without_squares(site: Site) -> Iterator[Change]:
    """A 1-norm in place of a 2-norm."""
    match site.node:
        case ast.BinOp(inner, ast.Pow(), ast.Constant(0.5)):
            pass
        case ast.Call(args=[inner]) if called(site.node) == "sqrt":
            pass
        case _:
            return
    for path, (*_, node) in sites(inner):
        if isinstance(node, ast.BinOp) and ast.unparse(node.right) in ("2", ast.unparse(node.left)):
            yield Term(site, replaced(inner, path, expression("abs(A)", A=node.left)))


def _other_functions(site: Site) -> Iterator[ast.AST]:
    node = site.node
    if not isinstance(node, ast.Call) or is_cast(node):
        return
    name = ast.unparse(node.func)
    others = [other for group in KINDRED if name in group for other in group]
    if isinstance(own := site.scope.get(name), FunctionType):
        alike = (k for k, v in site.scope.items() if isinstance(v, FunctionType))
        count = own.__code__.co_argcount
        others += [k for k in alike if site.scope[k].__code__.co_argcount == count]
    yield from (with_fields(node, func=expression(one)) for one in others if one != name)
    for template in STAND_INS.get(called(node), ()):
        yield with_fields(node, func=expression(template), args=_arguments(site))


def _reordered(site: Site) -> Iterator[Change]:
    """A statement comes too early, or the parts of a tuple are taken in another order."""
    node, (field, index) = site.node, site.path[-1]
    if isinstance(node, ast.stmt) and index:
        block = getattr(site.parent, field)
        for place in reversed(range(max(0, index - 3), index)):
            moved = [*block[:place], node, *block[place:index], *block[index + 1 :]]
            words = f"`{text(node)}` comes before `{text(block[place])}`"
            if isinstance(node, ast.Expr) and (keys := _keys(node) & _keys(block[place])):
                words = f"`{min(keys)}` is read as it is after this update: {words}"
            yield Term(site, with_fields(site.parent, **{field: moved}), 1, words)
        for place in range(max(0, index - 3), index - 1):
            moved = [
                *block[:place],
                *block[place + 1 : index + 1],
                block[place],
                *block[index + 1 :],
            ]
            words = f"`{text(block[place])}` comes after `{text(node)}`"
            yield Term(site, with_fields(site.parent, **{field: moved}), 1, words)
    if isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Store) and len(node.elts) <= 5:
        for a, b in combinations(node.elts, 2):
            swapped = [{a: b, b: a}.get(one, one) for one in node.elts]
            words = f"`{text(a)}` and `{text(b)}` are swapped"
            yield Term(site, with_fields(node, elts=swapped), words=words)


def _keys(statement: ast.AST) -> set[str]:
    """The entries of tables that it names, such as slots."""
    constants = (one.value for one in ast.walk(statement) if isinstance(one, ast.Constant))
    return {one for one in constants if isinstance(one, str)}


@cache
def _shown(name: str) -> str:
    return text(expression(name))


def _alike(site: Site) -> Iterator[str]:
    """The variables that could stand in place of the site."""
    kind, own = kind_of(site.value), text(site.node)
    numeric = kind in ("real", "count", "truth")
    for name, value in site.scope.items():
        if _shown(name) == own:
            continue
        if not numeric:
            fits = kind_of(value) == kind and isinstance(value, tuple | slice)
        elif kind_of(value) == "count" and not np.ndim(value):
            fits = kind == "count" and value <= LARGEST_COUNT
        else:
            related = kind_of(value) == kind or (kind == "count" and _is_amount(site))
            fits = related and kind_of(value) in (kind, "real") and _fits(value, site.value)
        constant = np.ndim(site.value) and not np.ndim(value) if fits and numeric else False
        if fits and value is not site.value and (_is_variable(site.node) or not constant):
            yield name


def _fits(value: Any, whole: Any) -> bool:
    pairs = zip(np.shape(value)[::-1], np.shape(whole)[::-1], strict=False)
    return np.ndim(value) in (0, np.ndim(whole)) and all(a == b or 1 in (a, b) for a, b in pairs)


def mixed_up(site: Site) -> Iterator[Change]:
    """Another variable is read: here, all through the statement, or all through the function."""
    node = site.node
    if site.value is None or is_cast(node):
        return
    if isinstance(node, ast.Constant) and not _within(site, (*PRODUCTS, *SUMS, ast.Pow)):
        return
    names = list(_alike(site))
    yield from (written(site, name) for name in names)
    if kind_of(site.value) == "count" and not np.ndim(site.value) and _is_variable(node):
        yield from (written(site, size) for size in _sizes(site))
    if not _is_variable(node):
        return
    own = ast.unparse(node)
    statement = next(up for up, one in enumerate(site.chain[::-1]) if isinstance(one, ast.stmt))
    counted = 1
    for up in (statement, len(site.path)):
        uses = _reads(site.chain[-1 - up], own)
        if uses and uses[0] is node:
            for name in names:
                swaps = bool(_reads(site.chain[-1 - up], name))
                if len(uses) > counted:
                    words = f"`{text(node)}` is mistaken for `{_shown(name)}`"
                    yield Term(site, _renamed(site.chain[-1 - up], {own: name}), up, words)
                if swaps and own < name:
                    words = f"`{text(node)}` and `{_shown(name)}` are swapped"
                    yield Term(
                        site, _renamed(site.chain[-1 - up], {own: name, name: own}), up, words
                    )
        counted = len(uses)


def _sizes(site: Site) -> Iterator[str]:
    arrays = {
        v.shape: k for k, v in reversed(list(site.scope.items())) if isinstance(v, np.ndarray)
    }
    for shape, name in arrays.items():
        yield from (f"{name}.shape[{axis}]" for axis in (0, 1, -1) if len(shape) > abs(axis))
        yield f"{name}.size"


def _source(node: ast.AST) -> str:
    if "source" not in vars(node):
        loaded = _is_variable(node) and isinstance(getattr(node, "ctx", None), ast.Load)
        vars(node)["source"] = ast.unparse(node) if loaded else ""
    return str(vars(node)["source"])


def _reads(tree: ast.AST, name: str) -> list[ast.AST]:
    return [node for node in ast.walk(tree) if _source(node) == name]


def _renamed(node: Any, names: dict[str, str]) -> Any:
    if isinstance(node, list):
        return [_renamed(item, names) for item in node]
    if not isinstance(node, ast.AST) or not node._fields:
        return node
    if _source(node) in names:
        return expression(names[_source(node)])
    return with_fields(node, **{k: _renamed(v, names) for k, v in ast.iter_fields(node)})


def _with_number(site: Site, operator: str, formula: str) -> Change:
    if operator == "*" and formula.startswith("1 / "):
        operator, formula = "/", formula.removeprefix("1 / ")
    return written(site, f"E {operator} ({formula})" if operator else formula)


def other_constant(site: Site) -> Iterator[Unknown]:
    return _rescaled(site) if isinstance(site.node, ast.Constant) else iter(())


def other_factor(site: Site) -> Iterator[Unknown]:
    return iter(()) if isinstance(site.node, ast.Constant) else _rescaled(site)


def inlined(site: Site) -> Iterator[Change]:
    """A helper of one line has a slip for this caller alone."""
    helper = site.scope.get(ast.unparse(site.node.func)) if called(site.node) else None
    function = site.helpers.get(helper.__code__) if isinstance(helper, FunctionType) else None
    if function and isinstance(last := function.tree.body[-1], ast.Return) and last.value:
        names = [one.arg for one in function.tree.args.args if one.arg != "self"]
        body = expression(ast.unparse(last.value), **dict(zip(names, site.node.args, strict=False)))
        for path, (*_, node) in sites(ast.Expr(body)):
            for new in changes(node, path[-1][0]):
                if not isinstance(new, ast.Constant):
                    yield Term(site, replaced(body, path[1:], new))


def _rescaled(site: Site) -> Iterator[Unknown]:
    """A term has a factor or an offset, or a number is a constant."""
    constant = isinstance(site.node, ast.Constant)
    arithmetic = _within(site, (*PRODUCTS, *SUMS, ast.Pow))
    if not (_is_amount(site) or (constant and _is_number(site) and (arithmetic or site.value > 2))):
        return
    scalar = not np.ndim(site.value)
    if scalar and (constant or _is_variable(site.node)):
        yield Unknown(partial(_with_number, site, ""), float(site.value), site.scope)
    if not constant and not _within(site, PRODUCTS):
        yield Unknown(partial(_with_number, site, "*"), 1, site.scope)


def shifted(site: Site) -> Iterator[Unknown]:
    """A term has an offset or a limit, or a similar function with a factor stands in for it."""
    if not _is_amount(site) or isinstance(site.node, ast.Constant) or not np.size(site.value):
        return
    if not _within(site, SUMS):
        yield Unknown(partial(_with_number, site, "+"), 0, site.scope)
    sizes = abs(np.asarray(site.value, float))
    limits = {"np.clip(E, -({0}), {0})": sizes.max(), "np.maximum(E, {0})": sizes.min()}
    for template, start in limits.items():
        if 0 < start < np.inf:
            yield Unknown(partial(_formatted, site, template), float(start), {}, neutral=False)
    for other in STAND_INS.get(called(site.node), ()) if len(_arguments(site)) == 1 else ():
        yield Unknown(partial(_formatted, site, other + "(({0}) * A)"), 1, {}, neutral=False)


def _formatted(site: Site, template: str, formula: str) -> Change:
    return written(site, template.format(formula), A=(_arguments(site) or [site.node])[0])


def _arguments(site: Site) -> list[ast.expr]:
    """Those of a call, where a method's array is the first."""
    if not isinstance(node := site.node, ast.Call):
        return []
    owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
    return [one for one in owner if _is_array(one, site)] + node.args


def stale(site: Site) -> Iterator[Change]:
    """A value is that of an earlier step, or is held in 16 bits."""
    if _is_amount(site) and not isinstance(site.node, ast.Constant):
        # An optimizer comes to a line once for each weight, in an order that means nothing.
        yield from (written(site, one) for one in STALE + (BY_WEIGHT if site.updates else TURNS))
        if np.ndim(site.value):
            yield from (written(site, f"hook.rounded(E, {dtype!r})") for dtype in HALVES)
    if called(site.node) == "sum" and ast.unparse(site.node.func) == "np.sum":
        for dtype in HALVES:
            arguments = [*site.node.args, ast.Constant(dtype)]
            yield Term(site, with_fields(site.node, func=expression("hook.sum_in"), args=arguments))


def wrapped(site: Site) -> Iterator[Change]:
    """A function is applied that should not be."""
    if _is_amount(site) and not isinstance(site.node, ast.Constant):
        functions = FUNCTIONS + ACTIVATIONS * bool(np.ndim(site.value))
        yield from (written(site, template) for template in functions)
        if np.ndim(site.value) > 1:
            yield written(site, "E.mT")
        for name in (
            _alike(site) if np.ndim(site.value) and isinstance(site.parent, ast.Assign) else ()
        ):
            yield from (written(site, one.replace("E", name)) for one in ACTIVATIONS)
        for name, method in site.scope.items() if np.ndim(site.value) else ():
            if (
                isinstance(method, FunctionType)
                and method.__code__.co_argcount == 2
                and name.startswith("self.")
            ):
                yield from (written(site, one) for one in (f"{name}(E)", f"E - {name}(E)"))


def extended(site: Site) -> Iterator[Change]:
    """A term or a factor is there that should not be."""
    if kind_of(site.value) != "real" or is_cast(site.node) or isinstance(site.node, ast.Constant):
        return
    operators = "*/" * (not _within(site, PRODUCTS[:2])) + "+-" * (not _within(site, SUMS))
    seen = set()
    for name, value in site.scope.items():
        if kind_of(value) in ("real", "truth") and id(value) not in seen and np.any(value):
            seen.add(id(value))
            pairs = zip(np.shape(value)[::-1], np.shape(site.value)[::-1], strict=False)
            if np.ndim(value) <= np.ndim(site.value) and all(a in (1, b) for a, b in pairs):
                usable = operators if kind_of(value) == "real" else "*" * bool(np.ndim(value))
                yield from (written(site, f"E {operator} {name}") for operator in usable)


def along_axes(site: Site) -> Iterator[Change]:
    """An array is reversed, shifted or cut short, as when a sum misses its tail."""
    if not isinstance(site.value, np.ndarray) or is_cast(site.node):
        return
    numbers = {k.removeprefix("hook."): v for k, v in site.scope.items() if k.startswith("hook.")}
    for axis, size in enumerate(site.value.shape):
        index = -1 if axis and axis == site.value.ndim - 1 else axis
        before = "..., " if index < 0 else ":, " * index
        yield from (written(site, f"E[{before}{part}]") for part in PARTS if size > 1)
        for move, count in moves.possible(size, numbers):
            make = partial(_formatted, site, f"hook.{move.__name__}(E, {index}, {{0}})")
            yield with_count(make, count, move in moves.IN_BLOCKS)
