"""What `AutogradBackend` promises an author, tried with PyTorch."""

import os
from importlib import import_module

import pytest

import backproof
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

pytestmark = pytest.mark.slow
MODEL = "model/dense-basic"


@pytest.fixture
def backend():
    torch = import_module("torch") if os.environ.get("CI") else pytest.importorskip("torch")

    def dense(node, training, x, kernel, bias=0):
        y = x @ kernel + bias
        return y if node.name == "head" else {"y": y}

    class InPlace(backproof.Updater):
        def step(self, gradients, learning_rate):
            for name, state in self.state.items():
                g = gradients[name]
                g = torch.from_numpy(g.dense()) if isinstance(g, backproof.SparseRows) else g
                state["weight"] -= g.mul_(learning_rate)
            return self.state

    class Mine(backproof.AutogradBackend):
        ops = {"dense": dense}
        optimizers = {"sgd": InPlace}
        losses = {"mse": torch.nn.functional.mse_loss}
        compiled = 0

        def to_native(self, array):
            return torch.from_numpy(array)

        def to_numpy(self, tensor):
            return tensor.detach().numpy()

        def vjp(self, function, primals, upstream):
            outputs, pull_back = torch.func.vjp(function, primals)
            return outputs, pull_back({k: upstream.get(k, 0 * v) for k, v in outputs.items()})[0]

        def compile(self, function):
            self.compiled += 1
            return function

    return Mine()


def result(backend, suite, id):
    golden = suite.load(id)
    return judge(golden, replay(backend, golden.case, "float32"), "float32", backend.scope)


def test_an_optimizer_may_work_in_place_and_equal_steps_compile_once(backend, suite):
    assert (result(backend, suite, MODEL).status, backend.compiled) == ("pass", 1)


def test_a_sparse_gradient_can_be_made_dense(backend, suite):
    assert result(backend, suite, "optimizer/sparse-sgd").status == "pass"


def test_a_broken_contract_is_named(backend, suite):
    right = backend.vjp
    backend.vjp = lambda *arguments: right(*arguments)[::-1]
    assert "vjp() must return the outputs, then" in result(backend, suite, "dense/basic").message
    backend.vjp, backend.ops = right, {"dense": lambda node, training, x, **_: {"out": x}}
    assert result(backend, suite, "dense/basic").message == "dense must return ['y'], not ['out']"


def test_a_wrong_derivative_fails(backend, suite):
    right = backend.vjp
    backend.vjp = lambda f, primals, upstream: right(
        f, primals, {k: -v for k, v in upstream.items()}
    )
    assert result(backend, suite, "dense/basic").divergence.tensor == "dense/dx/x"


def test_a_forward_backend_is_never_differentiated(backend, suite):
    backend.scope, backend.vjp = "forward", None
    assert result(backend, suite, MODEL).status == "pass"


@pytest.mark.parametrize(
    ("id", "reason"), [("gru/basic", "no gru op"), ("sharded/dense-rows", "no sharding")]
)
def test_what_it_lacks_is_unsupported(backend, suite, id, reason):
    assert result(backend, suite, id).message == reason
