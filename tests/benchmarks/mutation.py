"""Make mutants of Python source, each with one small change and a name that lasts."""

import ast
from collections import Counter
from dataclasses import dataclass

from backproof.diagnosis.search.mutation import changes, replaced, sites


@dataclass(frozen=True, eq=False)
class Mutant:
    function: str
    change: str
    """With `function`, names the mutant in a way that outlives edits elsewhere in the file."""
    line: int
    lines: range | None
    """The lines of its statement, or None if that runs on import."""
    tree: ast.Module
    path: tuple
    new: ast.AST

    def mutated(self):
        return ast.fix_missing_locations(replaced(self.tree, self.path, self.new))


def mutants(source):
    tree, seen = ast.parse(source), Counter()
    for path, chain in sites(tree):
        node = chain[-1]
        scopes = [n for n in chain[:-1] if isinstance(n, ast.FunctionDef | ast.ClassDef)]
        function = ".".join(scope.name for scope in scopes) or "<module>"
        statement = next(n for n in reversed(chain) if isinstance(n, ast.stmt))
        on_import = isinstance(statement, ast.FunctionDef) or not any(
            isinstance(scope, ast.FunctionDef) for scope in scopes
        )
        lines = None if on_import else range(statement.lineno, statement.end_lineno + 1)
        field = path[-1][0]
        different = {ast.dump(new): new for new in changes(node, field)}
        different.pop(ast.dump(node), None)
        for new in different.values():
            change = _describe(chain, path, new)
            seen[function, change] += 1
            if (repeat := seen[function, change]) > 1:
                change += f" #{repeat}"
            yield Mutant(function, change, node.lineno, lines, tree, path, new)


def _describe(chain, path, new):
    """`old -> new`, with enough around a short expression to tell which one it is."""
    at = len(path)
    while len(_text(chain[at])) < 12 and not isinstance(chain[at], ast.stmt):
        if isinstance(table := chain[at - 1], ast.Dict) and len(table.keys) > 10:
            break
        at -= 1
    return f"{_text(chain[at])} -> {_text(replaced(chain[at], path[at:], new))}"


def _text(node):
    return ast.unparse(node).strip().partition("\n")[0]
