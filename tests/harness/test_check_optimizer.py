"""`check_optimizer`, on right and wrong optimizers in PyTorch and JAX."""

import runpy
import sys
from functools import partial

import numpy as np
import pytest

from backproof import BackproofError
from backproof.store.suite import Suite
from backproof.updates.variants import VARIANTS

pytestmark = pytest.mark.slow
SMALL = {"weights": {"w": (5, 7), "b": (19,)}, "steps": 4}


def only(*variants):
    return [name for name in VARIANTS if name not in variants]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def adamw(torch, bug=""):
    """As a GPU kernel computes it: every scalar and intermediate value in float32."""

    class MyAdamW(torch.optim.Optimizer):
        def __init__(self, params, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
            super().__init__(params, {"lr": lr})
            self.numbers, self.counts = (*betas, eps, weight_decay), {}

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            lr = self.defaults["lr"] if bug == "schedule" else group["lr"]
            b1, b2, eps, decay = self.numbers
            for w in group["params"]:
                if w.grad is None and bug != "no-grad":
                    continue
                g = torch.zeros_like(w) if w.grad is None else w.grad
                if bug == "strided":
                    g = g.as_strided(w.shape, w.contiguous().stride())
                state = self.state[w]
                counts = self.counts.setdefault(id(w), {}) if bug == "resume" else state
                t = counts["step"] = counts.get("step", 0) + 1
                m = b1 * state.get("m", torch.zeros(())).float() + (1 - b1) * g.float()
                v = b2 * state.get("v", torch.zeros(())).float() + (1 - b2) * g.float() ** 2
                state.update(m=m.to(w.dtype), v=v.to(w.dtype))
                c1, c2 = (1 - float(np.float32(beta) ** np.float32(t)) for beta in (b1, b2))
                root = (v / c2 + eps**2).sqrt() if bug == "tiny" else (v / c2).sqrt() + eps
                update = m / c1 / root
                if bug == "zeros":
                    update *= g.any()
                if bug == "tail":
                    update.view(-1)[update.numel() // 16 * 16 :] = 0
                w.copy_(w.float() * (1 - lr * decay * (bug != "decay")) - lr * update)
                if bug == "overwrite":
                    g.zero_()

    return MyAdamW


@pytest.fixture
def check_adamw(torch, monkeypatch):
    from backproof.torch import check_optimizer, optimizer

    monkeypatch.setattr(optimizer, "contrast", lambda *_: "")  # which one test covers
    return partial(check_optimizer, reference=torch.optim.AdamW, options={"lr": 0.01}, **SMALL)


def test_a_right_optimizer_passes_every_variant(torch, check_adamw):
    report = check_adamw(adamw(torch), dtypes=["float32", torch.bfloat16])
    ran = {(result.case.partition("/")[2], result.dtype) for result in report.results}
    assert {(name, "bfloat16") for name in ("basic", *only("strided"))} <= ran


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_catches_its_bug_which_the_plain_run_misses(torch, check_adamw, variant):
    with pytest.raises(AssertionError, match=rf"skip=\['{variant}'\]"):
        check_adamw(adamw(torch, variant), skip=only(variant))


def test_a_dropped_tail_fails_in_bfloat16(torch, check_adamw):
    with pytest.raises(AssertionError, match="it fails in bfloat16"):
        check_adamw(adamw(torch, "tail"), dtypes="bfloat16", skip=only())


def test_16_bit_state_is_named_as_the_cause_of_a_failure_in_float32(torch, check_adamw):
    class Thrifty(adamw(torch)):
        def step(self):
            super().step()
            for state in self.state.values():
                state["m"] = state["m"].bfloat16()

    with pytest.raises(AssertionError, match="It keeps state in 16 bits"):
        check_adamw(Thrifty, skip=only())


def test_a_failure_is_put_in_terms_of_conventions(torch):
    from backproof.torch import check_optimizer

    options = {"lr": 0.01, "weight_decay": 0.1}
    with pytest.raises(AssertionError, match=r"and Adam is adam with weight_decay=l2"):
        check_optimizer(
            torch.optim.Adam, reference=torch.optim.AdamW, options=options, skip=only(), **SMALL
        )


def test_a_pass_that_would_mean_nothing_is_refused(torch, check_adamw):
    class Random(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["lr"] = torch.rand(()).item()
            super().step()

    class CopiesByCasting(torch.optim.SGD):
        def step(self):
            for w in self.param_groups[0]["params"]:
                m = self.state[w].setdefault("m", torch.zeros_like(w, dtype=torch.bfloat16))
                w.data -= m.add_(w.grad).to(w.dtype).mul_(0.01)

    for arguments, message in (
        ({"reference": CopiesByCasting}, "casts do more than round"),
        ({"options": {"lr": 0.0}}, "steps are lost in the rounding"),
        ({"reference": Random}, "is random"),
        ({"reference": torch.optim.Muon}, "only supports 2D"),
        ({"steps": 1}, "steps must be 2 or more"),
        ({"weights": {"w": (0,)}}, "positive sizes"),
    ):
        with pytest.raises(BackproofError, match=message):
            check_adamw(torch.optim.AdamW, skip=only(), **arguments)


def test_saved_goldens_load_and_a_dumped_script_shows_the_failure(
    torch, check_adamw, tmp_path, monkeypatch
):
    folders = {"save": tmp_path / "goldens", "dump": tmp_path / "dumps"}
    with pytest.raises(AssertionError):
        check_adamw(adamw(torch, "resume"), skip=only("resume"), **folders)
    golden = Suite(folders["save"]).load("MyAdamW/resume")
    assert golden.case.optimizer.options["keywords"] == {"lr": 0.01}
    assert golden.provenance["reference"].endswith(":AdamW")

    (script,) = folders["dump"].glob("*/*.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(torch, "Broken", adamw(torch, "resume"), raising=False)
    for target, status in (("torch:Broken", 1), ("torch.optim:AdamW", 0)):
        monkeypatch.setattr(sys, "argv", ["", target])
        with pytest.raises(SystemExit, match=str(status)):
            runpy.run_path(str(script))


def test_optax_passes_and_a_misplaced_epsilon_fails(monkeypatch):
    import optax

    from backproof.jax import check_optimizer, optimizer

    monkeypatch.setattr(optimizer, "contrast", lambda *_: "")
    check = partial(check_optimizer, reference=optax.adam, options={"learning_rate": 0.01}, **SMALL)
    check(partial(optax.adamw, weight_decay=0), dtypes=["float32", "float64", "bfloat16"])
    with pytest.raises(AssertionError, match=r"skip=\['tiny'\]"):
        check(partial(optax.adam, eps=0, eps_root=1e-16))
    with pytest.raises(AssertionError, match="It keeps state in 16 bits"):
        check(partial(optax.adam, mu_dtype="bfloat16"), skip=only())


def test_a_step_that_follows_a_sign_raises_no_false_alarm_in_bfloat16():
    import optax

    from backproof.jax import check_optimizer

    arguments = {"options": {"learning_rate": 0.01}, "dtypes": "bfloat16", "skip": only()}
    check_optimizer(optax.lion, reference=optax.lion, **arguments)


def test_a_float32_power_of_a_beta_near_1_raises_no_false_alarm(torch, check_adamw):
    options = {"lr": 0.001, "betas": (0.9, 0.9999)}
    check_adamw(adamw(torch), options=options, weights=None, steps=8, skip=only())
