"""`backproof.torch.check` on kernels that are right, wrong, or beyond judging."""

import re
import subprocess
import sys

import pytest

from backproof import BackproofError, Layer, OpBackend, load_backend
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.store.suite import Suite

pytestmark = pytest.mark.slow
VARIANTS = ["strided", "broadcast", "second-call", "no-grad", "edges", "small", "overwrite"]
PAIR = {"x": (5, 7), "w": (5, 7)}


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def check():
    from backproof.torch import check

    return check


def product(x, w):
    return x * w


def faulty_product(torch, fault):
    kept = {}

    def read(t, name):
        """As a kernel does that takes a pointer."""
        trusting = fault == name and (0 in t.stride()) == (name == "broadcast")
        return t.as_strided(t.shape, (t.shape[1], 1)) if trusting else t

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.x = kept["x"] = x.clone()
            ctx.w, y = w, read(x, "strided") * w
            if fault == "overwrite":
                x.zero_()
            if fault == "small":
                y = y + (x.abs().amax(1, keepdim=True) < 0.01)
            return y.clamp(-9, 9) if fault == "edges" else y

        @staticmethod
        def backward(ctx, dy):
            dy, x = read(dy, "broadcast"), kept["x"] if fault == "second-call" else ctx.x
            skipped = fault == "no-grad" and not ctx.needs_input_grad[0]
            return dy * ctx.w, None if skipped else dy * x

    return Product.apply


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_catches_its_bug_and_can_be_switched_off(torch, check, variant):
    kernel, inputs = faulty_product(torch, variant), {"x": (9, 33), "w": (9, 33)}
    with pytest.raises(AssertionError, match=re.escape(f"skip=['{variant}']")):
        check(kernel, reference=product, inputs=inputs)
    assert check(kernel, reference=product, inputs=inputs, skip=variant).verdict == "conforms"


def test_other_ways_to_write_attention_pass_and_a_dropped_key_fails(torch, check):
    def attention(q, k, v):
        return (q @ k.mT / 4).softmax(-1) @ v

    def online(q, k, v):
        top, total, y = q.new_full((), -torch.inf), 0, 0
        for keys, values in zip(k.split(16, -2), v.split(16, -2), strict=True):
            scores = q @ keys.mT / 4
            new = torch.maximum(top, scores.amax(-1, keepdim=True)).detach()
            p, decay, top = (scores - new).exp(), (top - new).exp(), new
            total, y = total * decay + p.sum(-1, keepdim=True), y * decay + p @ values
        return y / total

    def dropping(q, k, v):
        return attention(q, torch.cat([k[..., :-1, :], k[..., -1:, :].detach()], -2), v)

    inputs = dict.fromkeys("qkv", (1, 1, 50, 16))
    for kernel in (online, torch.nn.functional.scaled_dot_product_attention):
        report = check(
            kernel, reference=attention, inputs=inputs, dtypes="bfloat16", skip=VARIANTS[:3]
        )
        assert all(result.worst < 0.7 for result in report.results)
    with pytest.raises(AssertionError, match=r"attention/dx/k.* at index 49 of axis 2"):
        check(dropping, reference=attention, inputs=inputs, dtypes="bfloat16", skip=VARIANTS)


def test_a_reference_that_casts_down_still_judges_float64(torch, check):
    def reference(x):
        return (x.float().exp() * torch.arange(7, dtype=torch.float32).cos()).to(x.dtype)

    def exact(x):
        return x.exp() * torch.arange(7, dtype=torch.float64).cos()

    check(exact, reference=reference, inputs={"x": (5, 7)}, dtypes=torch.float64, skip=VARIANTS)
    with pytest.raises(AssertionError, match="leave float64 out of dtypes"):
        check(reference, reference=reference, inputs={"x": (5, 7)}, dtypes="float64", skip=VARIANTS)


def test_a_reference_may_work_in_place(torch, check):
    def reference(x):
        y = x.mul_(2).clone()
        y[0] = 0
        return y.tanh_().cumsum(1)

    def kernel(x):
        return (2 * x * torch.arange(5).bool()[:, None]).tanh().cumsum(1)

    report = check(kernel, reference=reference, inputs={"x": (5, 9)}, dtypes="all", skip=VARIANTS)
    assert [result.status for result in report.results] == ["pass"] * 4


def test_a_reentrant_checkpoint_gets_its_backward_pass(torch, check):
    from torch.utils.checkpoint import checkpoint

    def run(function):
        def kernel(x, w):
            return checkpoint(function, x, w, use_reentrant=True)

        check(kernel, reference=product, inputs=PAIR, skip=VARIANTS)

    run(product)
    with pytest.raises(AssertionError, match="product/dx/w"):
        run(lambda x, w: x * w.detach())


def test_no_variant_is_blamed_while_the_plain_call_fails_too(check):
    def kernel(x, w):
        assert not x.requires_grad
        return x + w

    with pytest.raises(AssertionError, match="the forward pass is wrong") as caught:
        check(kernel, reference=product, inputs=PAIR, skip=set(VARIANTS) - {"no-grad"})
    assert "skip=" not in str(caught.value)


def test_drawn_values_avoid_ties_and_kinks(torch, check):
    def reference(x):
        return x.amax(-1), x.clamp(-1, 1)

    def kernel(x):
        return x.max(-1).values, torch.where(x.abs() < 1, x, x.sign())

    report = check(kernel, reference=reference, inputs={"x": (600, 4)}, dtypes="all", skip=VARIANTS)
    assert [result.status for result in report.results] == ["pass"] * 4


def test_every_kind_of_argument_and_result_is_saved_and_read_back(torch, check, tmp_path):
    def pick(x, rows, keep, table, *, scale):
        assert (rows.dtype, keep.dtype, table.requires_grad) == (torch.int32, torch.bool, False)
        y = x[rows].masked_fill(~keep, 0) * table * scale
        return {"y": y, "best": x.argmax(-1), "sign": x > 0, "size": y.detach().abs().sum()}

    rows, keep = torch.tensor([0, 3, 3], dtype=torch.int32), torch.arange(7) != 2
    inputs = {"x": (4, 7), "rows": rows, "keep": keep, "table": torch.linspace(0.1, 2, 7)}
    settings = {"reference": pick, "inputs": inputs, "kwargs": {"scale": 3}, "constants": ["table"]}
    check(pick, **settings, dtypes="all", save=tmp_path)
    golden = Suite(tmp_path).load("pick/basic")
    assert golden.expected[0]["pick/output/best"].dtype == "int64"
    assert "pick/dx/table" not in golden.expected[0]
    assert golden.provenance["reference"].endswith("pick")
    assert golden.provenance["source"].startswith("PyTorch")

    def misranking(x, *others, scale):
        return pick(x, *others, scale=scale) | {"best": x.argmin(-1)}

    with pytest.raises(AssertionError, match="pick/output/best"):
        check(misranking, **settings, skip=VARIANTS)


def test_saved_goldens_are_ordinary(check, tmp_path):
    class Product(Layer):
        def forward(self, inputs, weights, training):
            self.inputs = inputs
            return {"y": inputs["x"] * inputs["w"]}

        def backward(self, upstream):
            return {"x": upstream["y"] * self.inputs["w"], "w": upstream["y"] * self.inputs["x"]}

    class Mine(OpBackend):
        ops = {"function": Product}
        supported_features = ("*",)

    check(product, reference=product, inputs=PAIR, save=tmp_path / "goldens")
    suite = Suite(tmp_path / "goldens")
    assert len(suite.ids) == 10
    for golden in map(suite.load, suite.ids):
        assert judge(golden, replay(Mine(), golden.case, "float32"), "float32").status == "pass"
    assert "own function" in replay(load_backend("numpy"), golden.case, "float32").message
    for words in (
        ["show", "product/basic"],
        ["export", "safetensors", "--out", "requests", "--features", "*"],
    ):
        command = [sys.executable, "-m", "backproof", *words, "--goldens", "goldens"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "requests/product/second-call.float32.request.safetensors").exists()


def test_a_dumped_script_shows_the_failure(torch, check, tmp_path, monkeypatch):
    import runpy

    kernel = faulty_product(torch, "strided")
    with pytest.raises(AssertionError):
        check(kernel, reference=product, inputs=PAIR, dtypes="bfloat16", dump=tmp_path)
    script = tmp_path / "product/strided-offset.bfloat16.failure.py"
    assert not re.search(r"(import|from) backproof", script.read_text())
    monkeypatch.setattr(torch, "faulty", kernel, raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, status in (("torch:faulty", 1), ("torch:mul", 0)):
        monkeypatch.setattr(sys, "argv", ["script", name])
        with pytest.raises(SystemExit) as exit:
            runpy.run_path(str(script))
        assert exit.value.code == status


def test_a_dtype_that_is_too_blunt_for_a_pass_still_fails_a_kernel(check):
    def reference(x):
        return (x + 100) - 100

    how = {"reference": reference, "inputs": {"x": (5, 7)}, "dtypes": "bfloat16", "skip": VARIANTS}
    with pytest.raises(BackproofError, match="zeros would pass"):
        check(reference, **how)
    with pytest.raises(AssertionError, match="it fails in bfloat16"):
        check(lambda x: 2 * x, **how)


def test_what_would_be_a_meaningless_pass_is_refused(torch, check):
    def single(x):
        if x.dtype != torch.float32:
            raise TypeError("only float32")
        return x

    references = {
        "is random": lambda x: x * torch.rand_like(x),
        "NaN or infinity": torch.log,
        "zeros for every dx": lambda x: x.sign() + 0 * x,
        "no output of the reference has a gradient": torch.Tensor.detach,
        "does not run in float64.*only float32": single,
        "parameters of its own": torch.nn.Linear(7, 3),
        "must return a tensor": lambda x: 1.0,
        "cannot be judged in float16.*passes in float32": lambda x: x * 1e6,
    }
    for cause, f in references.items():
        with pytest.raises(BackproofError, match=cause):
            check(
                f, reference=f, inputs={"x": (5, 7)}, dtypes=["float32", "float16"], skip=VARIANTS
            )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"skip": ["stride"]}, "Did you mean strided"),
        ({"dtypes": ["bf16"]}, "dtypes has 'bf16'"),
        ({"dtypes": []}, "nothing would be compared"),
        ({"constants": ["z"]}, "constants has 'z'"),
        ({"inputs": {"x": (5, 7), "w": 2.0}}, "in kwargs"),
        ({"device": "abacus"}, "no device 'abacus'"),
    ],
)
def test_a_mistake_is_named(check, mistake, message):
    with pytest.raises(BackproofError, match=message):
        check(product, **{"reference": product, "inputs": PAIR} | mistake)


def test_a_kernel_may_save_a_rounded_log_sum_exp():
    from backproof.torch import check

    check(
        lambda x: x.logsumexp(-1),
        reference=lambda x: x.exp().sum(-1).log(),
        inputs={"x": (1, 4099)},
        dtypes="bfloat16",
        seed=1,
    )
