"""The `keras` backend on JAX and PyTorch, and how one is chosen."""

import os
import subprocess
import sys

import pytest

from backproof.ops import LOSSES, OPS, OPTIMIZERS

# Between them, every op, loss and optimizer, and a carried state.
CASES = [
    "attention/causal-low-scores",
    "biaffine/no-bias",
    "conv/same-stride-groups-first-nobias",
    "conv_transpose/same-stride-k3",
    "embedding/padding-stored",
    "hsigmoid/large-logits",
    "row_conv/equal-sizes",
    "gru/basic",
    "rnn/carry-train",
    "weightnorm_dense/basic",
    "weightless/add",
    "weightless/concat",
    "weightless/dropout-shared",
    "weightless/positional-encoding-odd",
    "weightless/reshape",
    "model/lstm-classic-single",
    "model/dense-sigmoid-large-logits",
    "model/dense-softmax-large-logits",
    "optimizer/adadelta",
    "optimizer/adagrad-inside",
    "optimizer/adam-uncorrected",
    "optimizer/lamb-decay",
    "optimizer/adamax-denominator",
    "optimizer/lion",
    "optimizer/nadam-defaults-keras",
    "optimizer/rmsprop-inside-centered-momentum",
    "optimizer/sparse-nesterov",
    "optimizer/muon-sum",
    "optimizer/adafactor-added",
    *(f"{op}/sliced" for op in ("layer_norm", "rms_norm", "group_norm", "batch_norm", "pool")),
    *(f"{op}/sliced" for op in ("resize", "activation", "rope", "moe")),
    *(f"activation/{op}-sliced" for op in ("softmax", "glu")),
    *(f"elementwise/{op}" for op in ("exp", "add", "matmul", "sum", "slice", "transpose")),
    *(f"loss/{kind}cross-entropy-sliced" for kind in ("", "linear-", "binary-")),
    *(f"loss/{op}-sliced" for op in ("kl-divergence", "regression-loss")),
    *(f"scan/{op}-sliced" for op in ("selective-scan", "gated-linear-attention")),
]
LAZY = "optimizer/sparse-adamw-lazy"


def environment(variable):
    return os.environ | {"KERAS_BACKEND": variable}


def test_the_cases_have_every_op_loss_and_optimizer(suite):
    cases = [suite.load(id).case for id in CASES]
    assert {node.op for case in cases for node in case.nodes} == set(OPS)
    assert {case.loss for case in cases if case.loss} == set(LOSSES)
    assert {case.optimizer.kind for case in cases if case.optimizer} == set(OPTIMIZERS)
    assert any(step.carry and step.differentiates for case in cases for step in case.steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ((), ", JAX "),
        (("--option", "backend=torch"), "(backend=torch overrides KERAS_BACKEND=jax)"),
    ],
    ids=["jax", "torch"],
)
def test_keras_conforms_on_another_framework(check, write, tmp_path, flags, version):
    # Were TensorFlow to run in its place, it would fail.
    write("absent/tensorflow.py", "raise ModuleNotFoundError('absent', name='tensorflow')")
    path = os.pathsep.join([str(tmp_path / "absent"), *sys.path])
    env = environment("jax") | {"PYTHONPATH": path}
    done = check("keras", *CASES, LAZY, "--jobs", 1, *flags, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = {result["case"]: result["status"] for result in done.report["results"]}
    assert statuses == dict.fromkeys(CASES, "pass") | {LAZY: "unsupported"}
    assert version in done.stdout
    assert ("PyTorch" in done.stdout) == bool(flags)


@pytest.mark.parametrize(
    ("variable", "flags", "named"),
    [("openvino", (), "KERAS_BACKEND=openvino"), ("", ("--option", "backend=tf"), "backend=tf")],
)
def test_a_framework_that_cannot_train_is_refused(check, variable, flags, named):
    done = check("keras", "optimizer/sgd", *flags, env=environment(variable))
    assert done.returncode == 2
    assert f"{named}, but the keras backend runs on one of tensorflow, jax, torch" in done.stderr


def failure_of(before, **options):
    code = f"import sys, backproof; {before}; backproof.load_backend('keras', **{options})"
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(""))
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("module", "extra"), [("tensorflow", "keras"), ("jax", "jax")])
def test_a_missing_framework_is_named_with_its_extra(module, extra):
    message = failure_of(f"sys.modules[{module!r}] = None", backend=module)
    assert f"needs the module {module}" in message
    assert f"backproof[{extra}]" in message


@pytest.mark.slow
def test_one_process_has_one_framework():
    import backproof

    assert "TensorFlow" in backproof.load_backend("keras", backend="tensorflow").version
    with pytest.raises(backproof.BackproofError, match="already loaded on tensorflow"):
        backproof.load_backend("keras", backend="jax")
