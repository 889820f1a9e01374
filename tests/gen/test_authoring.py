"""What a case script gets for what it writes, and what it is told about a mistake."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from backproof.system.errors import BackproofError, InvalidCase
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.collection import by_id, cases_from_script

X = "dense/input/x"


def dense(x=(2, 3), *, id="mine/dense", **fields):
    return case(id, **{"nodes": [node("dense", units=4)], "steps": [step({X: x})]} | fields)


def sgd(given=None, learning_rate=0.1, **options):
    return case(
        "mine/sgd",
        optimizer=optimizer("sgd", **options),
        initial={"p/weight/w": (3, 2)},
        steps=[step(given, learning_rate=learning_rate)],
    )


def test_every_number_is_rounded_to_float32():
    built = sgd({"p/grad/w": [[0.1, 1]] * 3}, momentum=0.9)
    assert built.optimizer.options["momentum"] == 0.8999999761581421
    assert built.steps[0].learning_rate == 0.10000000149011612
    assert built.steps[0].tensors["p/grad/w"][0].tolist() == [0.10000000149011612, 1]


def test_whole_numbers_stay_integers_only_as_indices():
    given = {"rnn/input/x": [[[1], [2]]], "rnn/input/lengths": [2]}
    tensors = case("mine/rnn", nodes=[node("rnn", units=1)], steps=[step(given)]).steps[0].tensors
    assert [value.dtype for value in tensors.values()] == [np.float32, np.int64]


def test_a_named_weight_wins_over_a_glob():
    initial = dense(initial={"dense/weight/bias": [1, 2, 3, 4], "*": Draw(low=5, high=6)}).initial
    assert initial["dense/weight/bias"].tolist() == [1, 2, 3, 4]
    assert abs(initial["dense/weight/kernel"]).min() >= 5


def test_same_as_repeats_a_step_that_is_itself_a_repeat():
    steps = [step({X: (2, 3)}, same_as=number) for number in (None, 0, 1, None)]
    first, *others = (one.tensors[X] for one in dense(steps=steps).steps)
    assert [np.array_equal(first, other) for other in others] == [True, True, False]


MISTAKES = {
    "dense has no option 'unit'. Did you mean": lambda: dense(nodes=[node("dense", unit=4)]),
    "bad options for dense": lambda: dense(nodes=[node("dense", units=0)]),
    "the input x is missing": lambda: dense(steps=[step()]),
    "nothing takes the tensor dense/upstream/z": lambda: dense(
        steps=[step({X: (2, 3), "dense/upstream/z": Draw()})]
    ),
    "'test'": lambda: dense(steps=[step({X: (2, 3)}, mode="test")]),
    "same_as=1 is no earlier step": lambda: dense(steps=[step({X: (2, 3)}, same_as=1)]),
    "*/gamma matches no weight": lambda: dense(initial={"*/gamma": Draw()}),
    "$.exact": lambda: dense(exact="dense/output/y"),
    "(0.5, 1.5) is not a shape": lambda: dense((0.5, 1.5)),
    "(2, -1) is not a shape": lambda: dense((2, -1)),
    "real numbers": lambda: dense([[1j]]),
    "x holds a value that is not finite": lambda: dense([[1e39]]),
    "dense/input/x holds a value that is not finite": lambda: dense([[-np.inf]]),
    "softmax/input/x holds a value that is not finite": lambda: case(
        "mine/softmax", nodes=[node("softmax")], steps=[step({"softmax/input/x": [0, np.inf]})]
    ),
    "not finite in float32": lambda: dense(Draw((2, 3), low=1e39, high=1e40)),
    "not 'postive'": lambda: Draw(kind="postive"),
    "low <= high": lambda: Draw(low=2),
    "from 1 to 24 bits": lambda: Draw(bits=0),
    "clip_value of sgd is not finite": lambda: sgd(clip_value=1e39),
    "learning rate": lambda: sgd(learning_rate=None),
    "p/rows/w must lie between 0 and 2": lambda: sgd({"p/rows/w": [3]}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(InvalidCase, match=re.escape(message)):
        MISTAKES[message]()


def test_ids_must_differ_in_more_than_their_case():
    with pytest.raises(BackproofError, match="two cases have the id mine/A"):
        by_id([dense(id="mine/a"), dense(id="mine/A")])


@pytest.mark.parametrize("id", ["no_family", "../up", "mine/two words"])
def test_an_id_changed_after_the_case_was_built_is_checked(id):
    with pytest.raises(InvalidCase, match=re.escape(f"invalid case {id!r}: an id is")):
        by_id([replace(dense(), id=id)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a function cases"),
        ("def cases(): return []", "needs a function cases"),
        ("def cases(): yield 1", "needs a function cases"),
        ("def cases(:", "SyntaxError"),
        ("def cases():\n yield 1 / 0", r"ZeroDivisionError.*script.py, line 2"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_bad_script_is_explained(write, text, message):
    with pytest.raises(BackproofError, match=message):
        cases_from_script(write("script.py", text))
