"""Run the reference on a failing case, and note what each expression and tensor held."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from backproof.diagnosis.search.change import Change, Hypothesis, Side
from backproof.diagnosis.search.equations import expression
from backproof.diagnosis.search.hook import Hook
from backproof.diagnosis.search.mutation import Chain, Path, sites
from backproof.diagnosis.search.reference import Function, Reference
from backproof.diagnosis.search.trial import Trial
from backproof.ops.declaration import O, Options
from backproof.tensors.roles import Phase

OWNERS = ("self", "np", "math", "fp", "self.fp", "op", "self.op", "rule", "self.rule", "super()")
MOST_ENTRIES = 8


@dataclass(frozen=True, eq=False)
class Site:
    """An expression or statement that ran."""

    function: Function
    path: Path
    chain: Chain
    value: Any
    """At its last evaluation. None for a statement."""
    scope: Mapping[str, Any]
    """What else the code could have read there, by its source text."""
    helpers: Mapping[CodeType, Function]
    updates: bool
    """Whether it is an optimizer's."""
    in_forward: bool = True
    """If not, a change to it acts only while the backward pass runs."""
    shared: bool = False
    """Whether the forward pass evaluates it too, though the bug is in the backward pass."""

    @property
    def node(self) -> Any:
        return self.chain[-1]

    @property
    def parent(self) -> Any:
        return self.chain[-2]


class Trace(Change):
    """Changes nothing, but sees all that a change could."""

    def __init__(self, reference: Reference, trial: Trial, blank: Hypothesis) -> None:
        self.reference, self.goal = reference, blank.phase
        self.phase: Phase = blank.phase
        self.op: Options | None = None
        self.numbers: dict[str, Any] = {}
        self.seen: dict[Side, dict[str, Any]] = defaultdict(dict)
        self.passes: dict[Function, set[Phase]] = defaultdict(set)
        self.found: list[tuple[Function, Path, Chain]] = []
        self.values: dict[tuple[int, Phase], tuple[Any, dict[str, Any]]] = {}
        for code, phase in trial.calls(blank):
            if phase and code in reference.functions:
                self.passes[reference.functions[code]].add(phase)
        self.tapped = [(function, self._with_taps(function)) for function in self.passes]
        reference.hook.tap = self._tap
        trial.predict(replace(blank, change=self))

    def options(self, op: O) -> O:
        self.op = op
        return op

    def tensors(self, side: Side, values: Mapping[str, Any], hook: Hook) -> Mapping[str, Any]:
        self.seen[side].update(values)
        self.numbers = hook.numbers()
        return values

    def code(self, phase: Phase) -> Sequence[tuple[Function, CodeType]]:
        self.phase = phase
        return self.tapped

    def _with_taps(self, function: Function) -> CodeType:
        tree, first = deepcopy(function.tree), len(self.found)
        self.found += [(function, *site) for site in sites(function.tree)]
        for number, (path, chain) in reversed(list(enumerate(sites(tree), first))):
            if _has_value(path, chain):
                tap = expression("hook.tap(N, E)", N=ast.Constant(number), E=chain[-1])
                match path[-1]:
                    case field, None:
                        setattr(chain[-2], field, tap)
                    case field, index:
                        getattr(chain[-2], field)[index] = tap
        return function.compiled(ast.fix_missing_locations(tree))

    def _tap(self, number: int, value: Any) -> Any:
        self.values[number, self.phase] = value, dict(sys._getframe(1).f_locals)
        return value

    def sites(self) -> Iterator[Site]:
        """For a backward bug, code of both passes comes twice: changed in both, and in that one."""
        ran = self._ran()
        parts: dict[Function, dict[str, Any]] = defaultdict(dict)
        for (number, _), (value, _) in self.values.items():
            function, _, (*_, node) = self.found[number]
            if isinstance(node, ast.Subscript) and isinstance(value, np.ndarray):
                parts[function][ast.unparse(node)] = value
        for function, path, chain in self.found:
            whole = isinstance(chain[-1], ast.stmt) or _has_value(path, chain)
            if not whole and not isinstance(chain[-1], ast.Slice | ast.Tuple):
                continue
            # A slice or a target has no value, so it ran if what holds it did.
            phases = ran.get(chain[-1] if whole else chain[-2], {})
            if not phases:
                continue
            value, variables = phases.get("backward") or next(iter(phases.values()))
            scope = self._scope(variables, function) | parts[function]
            helpers, updates = self.reference.functions, self.goal == "update"
            site = Site(function, path, chain, value if whole else None, scope, helpers, updates)
            if self.goal != "backward":
                yield site
                continue
            site = replace(site, shared="forward" in phases)
            if "backward" in phases and "backward" in self.passes[function]:
                yield replace(site, in_forward=False)
            if "forward" in self.passes[function]:
                yield site

    def _ran(self) -> dict[ast.AST, dict[Phase, tuple[Any, dict[str, Any]]]]:
        """For each node that ran in a pass, its value if it has one, and the variables there."""
        ran: dict[ast.AST, dict[Phase, tuple[Any, dict[str, Any]]]] = defaultdict(dict)
        for (number, phase), (value, variables) in self.values.items():
            *above, node = self.found[number][2]
            ran[node][phase] = value, variables
            for holder in above:
                ran[holder].setdefault(phase, (None, variables))
        return ran

    def _scope(self, variables: Mapping[str, Any], function: Function) -> dict[str, Any]:
        scope = dict(variables)
        if owner := scope.pop("self", None):
            members = {name: getattr(type(owner), name) for name in dir(type(owner))}
            methods = {k: v for k, v in members.items() if isinstance(v, FunctionType)}
            scope |= {f"self.{k}": v for k, v in (methods | vars(owner)).items() if k[0] != "_"}
        for name, value in list(scope.items()):
            if isinstance(value, dict) and len(value) <= MOST_ENTRIES:
                scope |= {f"{name}[{k!r}]": v for k, v in value.items() if isinstance(k, str)}
            elif isinstance(value, tuple):
                scope |= {f"{name}.{k}": getattr(value, k) for k in getattr(value, "_fields", ())}
        others = function.live.__globals__.items()
        scope |= {k: v for k, v in others if isinstance(v, FunctionType) and k not in scope}
        return scope | {f"hook.{name}": value for name, value in self.numbers.items()}


def _has_value(path: Path, chain: Chain) -> bool:
    node, fields = chain[-1], [field for field, _ in path]
    if not isinstance(node, ast.expr) or isinstance(node, ast.Starred | ast.Slice):
        return False
    if isinstance(node, ast.Tuple) and fields[-1] == "slice":
        return False
    if fields[-1] in ("func", "keys") or "pattern" in fields or fields[0] == "args":
        return False
    loaded = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    return loaded and not (fields[-1] == "value" and ast.unparse(node) in OWNERS)
