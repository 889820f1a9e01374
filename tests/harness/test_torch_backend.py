"""The PyTorch backends' options, and what no golden asks of them."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("device=cuda:99", "has no device 'cuda:99' on this machine"),
        ("tf32=yes", "tf32 is on or off"),
        ("tf32=on", "needs --option device=cuda"),
    ],
)
def test_an_option_that_cannot_be_met_gives_no_verdict(check, option, message):
    done = check("torch", "lstm/basic", "--option", option)
    assert done.returncode == 2
    assert message in " ".join(done.stderr.split())


def run_python(script):
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


SIMULATED_GPU = """
    import backproof, torch
    from backproof.interface.replay import replay
    from backproof.judge.comparison import judge
    from backproof.store.suite import Suite

    backends = torch.backends
    KERNELS = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)

    def settings():
        return (*(each.fp32_precision for each in KERNELS), torch.get_num_threads())

    class Gpu(torch.overrides.TorchFunctionMode):
        "Makes on the CPU each tensor that is meant for a GPU, and notes the circumstances."

        def __init__(self):
            self.dtypes, self.settings = set(), set()

        def __torch_function__(self, function, types, args=(), kwargs=None):
            def on_gpu(value):
                return isinstance(value, torch.device) and value.type != "cpu"

            kwargs = kwargs or {}
            result = function(
                *("cpu" if on_gpu(value) else value for value in args),
                **{key: "cpu" if on_gpu(value) else value for key, value in kwargs.items()},
            )
            if any(map(on_gpu, (*args, *kwargs.values()))) and torch.is_tensor(result):
                self.dtypes |= {each.dtype for each in (result, *args) if torch.is_tensor(each)}
                self.settings.add(settings())
            return result

    def status(backend, id, dtype="float32"):
        golden = Suite().load(id)
        return judge(golden, replay(backend, golden.case, dtype), dtype).status
"""


def test_tf32_and_threads_are_set_only_while_a_step_runs(write):
    script = """
    from backproof.model.case import prepare

    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_name = lambda device: "a simulated GPU"
    torch.set_num_threads(3)
    case = Suite().load("model/lstm-classic-batch-twice").case

    def run_both_ways():
        before = settings()
        for switch, precision in (("on", "tf32"), ("off", "ieee")):
            backend = backproof.load_backend("torch", device="cuda", tf32=switch)
            with Gpu() as gpu:
                for _ in backend.run(prepare(case, "float32"), "float32"):
                    assert settings() == before
                assert status(backend, "optimizer/lion") == "unsupported"
            assert gpu.settings == {(precision, precision, precision, 1)}
            assert settings() == before

    run_both_ways()
    with backends.flags(fp32_precision="ieee"):
        run_both_ways()
        assert settings() == ("ieee", "ieee", "ieee", 3)  # The kernels still follow this switch.
    assert settings() == ("none", "tf32", "tf32", 3)
    with backends.cudnn.flags():
        pass

    backends.cuda.matmul.allow_tf32 = True
    run_both_ways()
    assert backends.cuda.matmul.allow_tf32 and backends.cudnn.allow_tf32
    """
    run_python(write("tf32.py", SIMULATED_GPU + script))


def test_a_mac_runs_on_mps_without_float64(write):
    script = """
    backends.mps.is_available = lambda: True
    backend = backproof.load_backend("torch", device="mps")
    assert backend.version.endswith("on MPS")
    with Gpu() as gpu:
        for id in ("model/lstm-classic-stacked", "optimizer/sgd", "weightless/positional-encoding"):
            assert status(backend, id) == "pass", id
            assert status(backend, id, "float64") == "unsupported", id
    assert torch.float32 in gpu.dtypes and torch.float64 not in gpu.dtypes
    """
    run_python(write("mps.py", SIMULATED_GPU + script))


def test_arrays_keep_their_strides_and_values(write):
    script = """
        import numpy as np
        import torch
        from backproof.backends.torch.tensors import to_array, to_tensor
        from backproof.tensors.dtypes import DTYPES, numpy_dtype

        for dtype in DTYPES:
            whole = np.arange(12).reshape(3, 4).astype(numpy_dtype(dtype))
            for array, strides in ((whole.T, (1, 4)), (whole[:, 1:3], (4, 1))):
                tensor = to_tensor(array, torch.device("cpu"))
                assert (tensor.dtype, tensor.stride()) == (getattr(torch, dtype), strides)
                assert tensor.tolist() == array.astype(float).tolist()
                back = to_array(tensor)
                assert back.dtype == array.dtype and (back == array).all()
    """
    run_python(write("strides.py", script))


def test_pytorch_gets_each_layout_in_both_modes_and_on_a_gpu(write):
    script = """
    from backproof.backends.torch.dense import Dense

    seen, call = [], Dense.call

    def watching(self, inputs):
        y = call(self, inputs)["y"]
        seen.append(inputs["x"].stride())
        y.register_hook(lambda dy: seen.append(dy.stride()))
        return {"y": y}

    def loss(y, label):
        seen.append(y.stride())
        return torch.nn.functional.mse_loss(y, label)

    Dense.call = watching
    backends.mps.is_available = lambda: True
    for options in ({}, {"mode": "graph"}, {"device": "mps"}):
        backend = backproof.load_backend("torch", **options)
        backend.losses = {"mse": loss}
        for id, strides in (
            ("dense/broadcast", [(12, 4, 1), (0, 0, 0), (12, 4, 1), (0, 5, 1), (12, 4, 1)]),
            ("model/swapped-into-mse", [(6, 3, 1), (5, 20, 1), (6, 24, 1), (6, 24, 1), (5, 20, 1)]),
            ("model/sliced-into-mse", [(6, 3, 1), (30, 15, 1), (36, 18, 1), (36, 18, 1)]),
        ):
            seen.clear()
            with Gpu():
                assert status(backend, id) == "pass", (options, id)
            assert seen[: len(strides)] == strides, (options, id, seen)
    """
    run_python(write("layouts.py", SIMULATED_GPU + script))


def test_nesterov_resumes_with_a_sparse_gradient(cli):
    pins = ("nesterov=true", "momentum=0.5", "initial_step=1", "weights=1", "axes=[5,3]")
    pins += ("sparse=params/weight/w0", "l2=0", "clip_value=0", "clip_norm=0", "layout=none")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", "torch", "sgd", "--cases", 3, "--jobs", 1, *limits)
    assert done.returncode == 0, done.stdout + done.stderr


def test_softplus_keeps_float64_precision_above_the_default_threshold(cli):
    pins = ("function=softplus", "data=large", "magnitude=5", "axes=[200]")
    pins += ("before=none", "after=none", "last=none")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", "torch", "activation", "--dtype=float64", "--cases", 3, *limits)
    assert done.returncode == 0, done.stdout + done.stderr


def test_lazy_adam_updates_a_scalar(cli):
    pins = ("lazy=true", "weights=1", "axes=[]", "beta2=0.99", "epsilon_placement=uncorrected")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", "torch", "adam", "--cases", 3, "--jobs", 1, *limits)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_float16_mean_over_samples_does_not_overflow_in_its_sum(cli):
    pins = ("weighting=samples", "reduction=mean", "axes=[600]", "classes=4", "data=large")
    pins += ("magnitude=9", "data_of=none", "data_in=none", "before=none", "after=none")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", "torch", "cross_entropy", "--dtype=float16", "--cases", 2, *limits)
    assert done.returncode == 0, done.stdout + done.stderr
