"""The machinery of the mutation benchmark."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from benchmarks.mutation import mutants
from benchmarks.trial import FOLDER, Outcome, Trials

SOURCE = '''
class Line:
    def fit(self, x: list[int], slope: float = 2.5) -> float:
        """A docstring."""
        self.seen = True
        if len(x) < 3 and slope:
            raise ValueError("too few")
        return -slope * max(x[0], x[-1]) - pow(slope, x[0]) + sum(x[1:])
'''


def test_each_mutant_is_another_valid_program_under_a_name_of_its_own():
    made = list(mutants(SOURCE))
    programs = [ast.unparse(mutant.mutated()) for mutant in made]
    assert ast.unparse(ast.parse(SOURCE)) not in programs
    assert len({mutant.change for mutant in made}) == len(made)
    for program in programs:
        compile(program, "mutant", "exec")
        assert all(kept in program for kept in ("x: list[int]", '"""A docstring."""', "'too few'"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.seen = True", "pass"),
        ("True", "False"),
        ("2.5", "0.0"),
        ("< 3", "<= 3"),
        (" and ", " or "),
        ("len(x) < 3 and slope", "not (len(x) < 3 and slope)"),
        ("-slope", "slope"),
        ("slope *", "slope /"),
        ("x[-1]", "x[-2]"),
        ("x[1:]", "x[:1]"),
        (" + sum(x[1:])", ""),
        ("pow(slope, x[0])", "pow(x[0], slope)"),
    ],
)
def test_each_kind_of_change_is_made(old, new):
    wanted = ast.unparse(ast.parse(SOURCE.replace(old, new)))
    assert wanted in [ast.unparse(mutant.mutated()) for mutant in mutants(SOURCE)]


def test_what_only_noisy_runs_read_is_not_mutated():
    marked = "if a != 1:\n    fp.unspecified(z - 1)\nfp.cancelling(fp.near_one(x), w - 1)"
    assert [ast.unparse(mutant.mutated()).splitlines()[-1] for mutant in mutants(marked)] == [
        "pass"
    ]


def test_names_outlive_edits_elsewhere():
    before, after = (
        [(m.function, m.change) for m in mutants(source) if m.function == "Line.fit"]
        for source in (SOURCE, "def other():\n    return -slope * 3\n" + SOURCE)
    )
    assert before == after != []


def test_every_mutant_that_is_listed_as_harmless_exists():
    table = Path(__file__).parents[1] / "benchmarks" / "harmless_mutants.toml"
    groups = (group for kind in tomllib.loads(table.read_text()).values() for group in kind)
    made = {
        f"{path.stem}.{mutant.function}: {mutant.change}"
        for path in FOLDER.glob("*.py")
        for mutant in mutants(path.read_text())
    }
    assert [name for group in groups for name in group["mutants"] if name not in made] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark forks and limits memory")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_goldens_tell_the_outcomes_apart(suite):
    sources = {path.name: path.read_text() for path in FOLDER.glob("*.py")}
    sources["optimizers.py"] += """
class SGD(NumpyUpdater):
    def apply(self, w, g, slots, lr, fp):
        mu = self.rule.momentum
        self.velocities = vars(self).get("velocities", {})
        v = self.velocities[w.shape] = mu * self.velocities.get(w.shape, 0) + g
        slots["velocity"] = v
        self.unused = 1
        return w - lr * v
"""
    wanted = {
        "mu = self.rule.momentum -> pass": Outcome.RAISED,
        "return w - lr * v -> return w + lr * v": Outcome.CAUGHT,
        "slots['velocity'] = v -> pass": Outcome.OMITTED,
        "self.unused = 1 -> pass": Outcome.SURVIVED,
    }
    made = {m.change: m for m in mutants(sources["optimizers.py"])}
    trials = Trials(sources, [suite.load("optimizer/momentum-outside")], "float32")
    found = trials.outcomes([("optimizers.py", made[change]) for change in wanted], jobs=1)
    assert [outcome for _, _, outcome in found] == list(wanted.values())
