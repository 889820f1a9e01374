"""What the goldens of attention and rope cannot show: refusals, and other right ways to compute."""

import numpy as np
import pytest

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.attention import Attention
from backproof.backends.numpy.rope import Rope
from backproof.generate.authoring import case, node, step
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.features import features_of
from backproof.system.errors import InvalidCase

CROSS = {"query": (2, 3, 8), "key": (2, 5, 8), "value": (2, 5, 8)}


def built(op, inputs, **options):
    tensors = {f"{op}/input/{port}": data for port, data in inputs.items()}
    return case("mine/one", nodes=[node(op, **options)], steps=[step(tensors, mode="infer")])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("attention", CROSS, {"heads": 4, "kv_heads": 3}, "kv_heads must divide heads"),
        ("attention", CROSS, {"heads": 4, "kv_heads": 2}, r"key has shape .*, not \[2, 5, 4\]"),
        ("attention", CROSS, {"causal": True}, "or an alignment"),
        ("attention", CROSS, {"window": (0, 0)}, "or an alignment"),
        ("attention", CROSS, {"window": (-1, 0)}, ">= 0"),
        ("attention", CROSS, {"softcap": 0.0}, "> 0"),
        ("attention", CROSS | {"bias": (3, 5)}, {}, "needs 4 axes"),
        ("attention", CROSS | {"bias": (1, 1, 3, 1)}, {}, r"not \[1, 1, 3, 5\]"),
        ("attention", CROSS | {"mask": [[[[0, 1, 2, 1, 1]]]]}, {}, "between 0 and 1"),
        ("attention", CROSS | {"boundaries": [[1], [6]]}, {}, "between 0 and 5"),
        ("attention", CROSS | {"sinks": (2,)}, {}, r"not \[1\]"),
        ("rope", {"x": (1, 2, 8)}, {"heads": 3}, "heads must divide"),
        ("rope", {"x": (1, 2, 6)}, {"heads": 2}, "do not form pairs"),
        ("rope", {"x": (1, 2, 8)}, {"rotary_dim": 3}, "multiple of 2"),
        ("rope", {"x": (1, 2, 8)}, {"heads": 2, "rotary_dim": 6}, "a head has 4 features"),
        ("rope", {"x": (1, 2, 8), "positions": [[0, -1]]}, {}, "must lie between 0"),
    ],
)
def test_what_means_nothing_is_refused(op, inputs, options, message):
    with pytest.raises(InvalidCase, match=message):
        built(op, inputs, **options)


def test_causal_attention_on_unequal_lengths_is_a_feature():
    unequal = built("attention", CROSS, causal=True, alignment="top_left")
    assert features_of(unequal) == {"attention.alignment=top_left"}


class FastAngles(Rope):
    """Takes the frequencies from `exp`, and reduces each angle to turns, as a GPU's sine does."""

    def frequencies(self, r):
        wide = self.fp.working.type
        return np.exp(np.arange(0, r, 2, dtype=wide) * wide(-np.log(self.op.base) / r))

    def angles(self, positions, frequencies):
        turns = super().angles(positions.astype(self.fp.working), frequencies) * (0.5 / np.pi)
        return turns % 1 * (2 * np.pi)


class Fused(Attention):
    """Keeps its scores wide, and its backward pass reads the stored output and a log-sum-exp."""

    def forward(self, inputs, weights, training):
        self.stored, self.fp = self.fp, type(self.fp)(self.fp.working.name)
        y = super().forward(inputs, weights, training)["y"]
        self.y = self.stored.round(self.y)
        self.fp.either_sum = lambda _, terms: terms.sum(-1)
        self.fp.matmul = lambda a, b: self.stored.round(a) @ b
        return {"y": y}

    def softmax(self, s):
        total = np.logaddexp.reduce(s, -1, keepdims=True)
        return np.exp(s - np.where(np.isfinite(total), total, 0))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("op", "layer"), [("rope", FastAngles), ("attention", Fused)])
def test_another_right_kernel_passes(suite, op, layer, dtype):
    backend = NumpyBackend()
    backend.ops = {op: layer}
    offered = [g for g in map(suite.load, suite.select([f"{op}/*"])) if dtype in g.dtypes]
    results = {g.case.id: judge(g, replay(backend, g.case, dtype), dtype) for g in offered}
    assert len(results) > 10
    assert {id: r.message for id, r in results.items() if r.status != "pass"} == {}
