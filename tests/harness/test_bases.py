"""The PyTorch and JAX backends that are made of a user's own functions and optimizers."""

import runpy
import sys
from functools import partial
from textwrap import dedent

import msgspec
import pytest

import backproof
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.ops import OPS
from backproof.ops.declaration import defaults

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def run(suite):
    def result(backend, id, dtype="float32"):
        golden = suite.load(id)
        return judge(golden, replay(backend, golden.case, dtype), dtype)

    return result


def on_torch(**tables):
    import backproof.torch

    return type("Mine", (backproof.torch.Backend,), tables)()


def on_jax(**tables):
    import backproof.jax

    return type("Mine", (backproof.jax.Backend,), tables)()


def adam(torch, name="MyAdam", bug=""):
    """Keras's epsilon and decoupled decay, with a state and a counter unlike PyTorch's."""

    class Adam(torch.optim.Optimizer):
        def __init__(self, params, lr, betas, eps, weight_decay=0.0):
            super().__init__(params, {"lr": lr, "updates": 0})
            self.betas, self.eps, self.decay, self.updates = betas, eps, weight_decay, 0

        @torch.no_grad()
        def step(self):
            (group,), (b1, b2) = self.param_groups, self.betas
            group["updates"] += 1
            self.updates += 1
            t = self.updates if bug == "count not saved" else group["updates"]
            for w in (w for w in group["params"] if w.grad is not None):
                g = w.grad + self.decay * w if bug == "l2" else w.grad
                if bug not in ("l2", "no decay"):
                    w.mul_(1 - group["lr"] * self.decay)
                state = self.state[w]
                m = state["a"] = b1 * state.get("a", 0) + (1 - b1) * g
                v = state["b"] = b2 * state.get("b", 0) + (1 - b2) * g * g
                correction = 1 if bug == "uncorrected" else (1 - b2**t) ** 0.5 / (1 - b1**t)
                w.sub_(group["lr"] * correction * m / (v.sqrt() + self.eps))

    Adam.__name__ = name
    return Adam


@pytest.mark.parametrize("make", [on_torch, on_jax])
def test_a_signature_decides_which_cases_run(make, suite, run):
    def dense(x, kernel, bias):
        return x @ kernel + bias

    backend, seen = make(ops={"dense": dense}), set()
    for id in suite.select(["dense/*"]):
        case = suite.load(id).case
        if len(case.nodes) == 1 and case.nodes[0].op == "dense" and not case.optimizer:
            kind = case.nodes[0].options["activation"] == "linear", case.nodes[0].options["bias"]
            if kind not in seen and not case.loss:
                seen.add(kind)
                result = run(backend, id)
                wanted = "" if kind[1] else "dense has no default for bias"
                assert result.message == (wanted if kind[0] else "dense takes no activation")
                assert result.status == ("pass" if all(kind) else "unsupported")
    assert len(seen) >= 3


def test_a_catch_all_swallows_neither_an_option_nor_a_tensor(torch, suite, run):
    def attention(query, key, value, heads, **rest):
        assert not rest
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    backend = on_torch(ops={"attention": attention})
    results = [run(backend, id) for id in suite.select(["attention/*"])]
    assert {result.status for result in results} == {"pass", "unsupported"}
    reasons = {result.message for result in results}
    assert {"attention takes no causal", "attention takes no mask"} <= reasons


def test_what_an_op_with_weights_has_no_default_for_is_a_size_of_theirs():
    """The bases let a function leave these out. Any other such option needs a default."""
    sizes = {"units", "filters", "kernel_size", "context", "rows", "classes", "experts"}
    for op in (op for op in OPS.values() if op.weights):
        assert {k for k, v in defaults(op).items() if v is msgspec.NODEFAULT} <= sizes


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"ops": {"attention": lambda q, k, v: v}}, "needs q.*It can take: query, key"),
        ({"ops": {"attention": lambda *args: None}}, "must name its arguments"),
        ({"optimizers": {"adam": lambda params, lr, eps: None}}, "beta1 or b1 or betas"),
        ({"optimizers": {"sgd": lambda params, lr, world: None}}, "needs world"),
        ({"conventions": {"adam": {}}}, "which optimizers lacks"),
        (
            {
                "optimizers": {"sgd": lambda params, lr: None},
                "conventions": {"sgd": {"rate_placement": "under"}},
            },
            "'inside' or 'outside', not 'under'",
        ),
    ],
)
def test_a_table_that_cannot_work_is_refused_at_once(torch, tables, message):
    with pytest.raises(backproof.BackproofError, match=message):
        on_torch(**tables)


def test_an_optimizer_is_judged_on_the_convention_that_it_has(torch, run):
    backend = on_torch(optimizers={"adam": adam(torch)})
    found = "weight_decay=decoupled, step_count=optimizer, epsilon_placement=uncorrected"
    assert backend.version.endswith(f"MyAdam is adam with {found}")
    for name in ("adamw-uncorrected", "adam-uncorrected-resume-late"):
        assert run(backend, f"optimizer/{name}", "bfloat16").status == "pass"
    declined = run(backend, "optimizer/adam-corrected")
    assert declined.status == "unsupported"
    assert declined.message == "MyAdam is adam with epsilon_placement=uncorrected"


@pytest.mark.parametrize(
    ("name", "bug", "stated"),
    [
        ("MyAdam", "uncorrected", {}),
        ("MyAdam", "no decay", {}),
        ("MyAdamW", "l2", {}),
        ("MyAdam", "l2", {"weight_decay": "decoupled"}),
    ],
)
def test_a_convention_excuses_no_bug(torch, run, name, bug, stated):
    backend = on_torch(optimizers={"adam": adam(torch, name, bug)}, conventions={"adam": stated})
    assert "follows no convention exactly" in backend.version
    for id in ("adamw-uncorrected", "adamw-corrected", "adam-l2"):
        assert run(backend, f"optimizer/{id}").status in ("fail", "error")


def test_a_counter_that_the_state_dict_lacks_fails_on_resuming(torch, run):
    backend = on_torch(optimizers={"adam": adam(torch, bug="count not saved")})
    assert run(backend, "optimizer/adam-uncorrected").status == "pass"
    assert run(backend, "optimizer/adam-uncorrected-resume-late").status == "fail"


def test_the_base_clips_and_keeps_masters_for_a_subclass_of_pytorchs(torch, run):
    class Logged(torch.optim.SGD):
        def __init__(self, params, **options):
            super().__init__(params, **options)

    backend = on_torch(optimizers={"sgd": partial(Logged, foreach=True)})
    for name in ("sgd", "sgd-decay", "momentum-clip-value-l2", "momentum-masters-small-updates"):
        assert run(backend, f"optimizer/{name}", "float16").status == "pass"
    for name in ("multi-momentum-plain", "sparse-sgd"):
        assert run(backend, f"optimizer/{name}").status == "pass"


def test_a_flag_that_is_always_on_is_a_convention(run):
    import optax

    backend = on_jax(optimizers={"sgd": partial(optax.sgd, nesterov=True)})
    assert backend.version.endswith("is sgd with nesterov=True, rate_placement=outside")
    found = [
        run(backend, f"optimizer/{id}") for id in ("sgd", "nesterov-outside", "momentum-outside")
    ]
    assert [result.status for result in found] == ["pass", "pass", "unsupported"]


def test_optax_is_probed_resumed_and_never_helped_with_an_argument_that_it_lacks(run):
    import optax

    backend = on_jax(optimizers={"adam": optax.adam})
    assert "epsilon_placement=corrected" in backend.version
    assert run(backend, "optimizer/adam-resume").status == "pass"
    assert run(backend, "optimizer/adam-l2").message == "adam takes no l2"


def test_a_description_names_the_rule_or_the_difference(torch):
    from backproof.torch import describe_optimizer

    assert describe_optimizer(torch.optim.Adamax).startswith("Adamax is adamax with")
    said = describe_optimizer(adam(torch, bug="no decay"))
    assert "nearest to adam with" in said
    assert "first: with weight_decay, step 0" in said


def test_a_subclass_may_supply_what_its_base_requires(torch):
    from backproof.torch import describe_optimizer

    class Base(torch.optim.SGD):
        def __init__(self, params, defaults):
            super().__init__(params, **defaults)

    class Mine(Base):
        def __init__(self, params, lr, momentum=0, **rest):
            super().__init__(params, {"lr": lr, "momentum": momentum})

    assert describe_optimizer(Mine).startswith("Mine is sgd")


def test_the_nearest_rule_is_one_whose_arguments_it_has(torch):
    from backproof.torch import describe_optimizer

    class Mine(torch.optim.SGD):
        """As near to SGD as an RMSprop is whose average starts at 1 and hardly moves."""

        def __init__(self, params, lr, alpha=0.9, eps=1e-8, momentum=0, boost=1.01):
            super().__init__(params, lr, momentum)
            self.boost = boost

        def step(self):
            self.param_groups[0]["lr"] *= self.boost
            super().step()

    said = describe_optimizer(Mine)
    assert "nearest to rmsprop" in said
    assert "left at their defaults: boost=1.01" in said


@pytest.mark.parametrize("kind", ["torch", "jax"])
def test_a_scaffold_passes_its_own_cases(kind, check, tmp_path):
    from importlib.resources import files

    template = files("backproof.scaffold") / f"templates/{kind}_backend.txt"
    (tmp_path / "mine.py").write_text(template.read_text())
    done = check("mine.py:Mine", "rms_norm/basic", "optimizer/momentum-outside", "--jobs", 1)
    assert [result["status"] for result in done.report["results"]] == ["pass", "pass"]


BROKEN = {
    "torch": """
        import torch

        def norm(x, scale, epsilon):
            square = x.square().mean(-1, keepdim=True)
            return x * torch.rsqrt((square.detach() if BUG else square) + epsilon) * scale

        def descent(params, lr, momentum=0):
            return torch.optim.SGD(params, lr, momentum, dampening=0.5 * BUG)
    """,
    "jax": """
        import jax, optax

        def norm(x, scale, epsilon):
            square = (x * x).mean(-1, keepdims=True)
            square = jax.lax.stop_gradient(square) if BUG else square
            return x * jax.lax.rsqrt(square + epsilon) * scale

        def descent(learning_rate, momentum=0):
            return optax.sgd(learning_rate, momentum * (1 - BUG / 2))
    """,
}
TABLES = """
    import backproof.{0}, kernels

    class Mine(backproof.{0}.Backend):
        ops = dict(rms_norm=kernels.norm)
        optimizers = dict(sgd=kernels.descent)
        conventions = dict(sgd=dict(rate_placement="outside"))
"""


@pytest.mark.parametrize("kind", BROKEN)
def test_a_dump_has_a_script_that_fails_until_the_bug_is_mended(kind, check, write, tmp_path):
    source = dedent(BROKEN[kind])
    write("kernels.py", source + "BUG = True")
    write("mine.py", TABLES.format(kind))
    cases = "rms_norm/basic", "optimizer/momentum-transposed-gradient"
    check("mine.py:Mine", *cases, "--dtype", "bfloat16", "--dump", "dumps", "--jobs", 1)
    scripts = list(tmp_path.glob("dumps/*/*.py"))
    assert len(scripts) == 2
    for bug in (True, False):
        write("kernels.py", source + f"BUG = {bug}")
        for script in scripts:
            assert "backproof" not in script.read_text().replace(str(tmp_path), "")
            assert status_of(script) == bug


def status_of(script):
    with pytest.raises(SystemExit) as ended, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [str(script)])
        patch.setattr(sys, "path", list(sys.path))
        runpy.run_path(str(script))
    return ended.value.code
