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


def test_tf32_follows_the_option_for_a_gpu(write):
    script = """
        import torch
        from backproof.backends.torch.devices import set_tf32

        backends = torch.backends
        kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
        for switch, precision in (("on", "tf32"), ("off", "ieee")):
            set_tf32(switch, torch.device("cuda"))
            assert {each.fp32_precision for each in kernels} == {precision}
    """
    run_python(write("tf32.py", script))


def test_arrays_keep_their_strides_and_values(write):
    script = """
        import numpy as np
        import torch
        from backproof.backends.torch.tensors import to_array, to_tensor
        from backproof.dtypes import DTYPES, numpy_dtype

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
