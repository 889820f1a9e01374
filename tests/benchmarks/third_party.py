"""Check optimizers and kernels from PyPI, and run the reproductions of their faults.

    pip install --no-deps --target /tmp/packages $(python tests/benchmarks/third_party.py --pins)
    PYTHONPATH=/tmp/packages python tests/benchmarks/third_party.py [PATTERN ...]

A pattern selects checks by name, or `findings` for the reproductions in docs/findings.md.
"""

import inspect
import os
import re
import subprocess
import sys
import warnings
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import torch
import torch.distributed.tensor  # Liger uses it without importing it.
from torch import optim
from torch.nn import functional

import backproof.torch

PINS = """
pytorch_optimizer==4.1.1 torch-optimizer==0.3.0 pytorch-ranger==0.1.1 torch-optimi==0.3.3
lion-pytorch==0.2.5 timm==1.0.32 entmax==1.3 mambapy==1.2.0
memory-efficient-attention-pytorch==0.1.6 liger-kernel==0.8.7 triton==3.9.0 einops==0.8.2
"""
SECTION = "\n## Packages from PyPI\n"
DTYPES = ("float32", "bfloat16")
PLAIN = {"lr": 0.01, "weight_decay": 0.1}
ADAM = PLAIN | {"betas": (0.9, 0.99), "eps": 1e-8}
LION = PLAIN | {"betas": (0.9, 0.99)}
MOMENTUM = PLAIN | {"momentum": 0.9}


def load(path):
    """A package's `__init__` may import much that is not installed, as timm's does torchvision."""
    module, _, name = path.partition(":")
    for parent in ("timm", "timm.layers", "timm.optim") if module.startswith("timm") else ():
        if parent not in sys.modules:
            sys.modules[parent] = module_from_spec(find_spec(parent))
    return getattr(import_module(module), name)


class Lion(optim.Optimizer):
    def __init__(self, params, lr, betas, weight_decay):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for w in (w for w in group["params"] if w.grad is not None):
                m = self.state[w].get("m", torch.zeros_like(w))
                w -= group["lr"] * (m.lerp(w.grad, 1 - beta1).sign() + group["weight_decay"] * w)
                self.state[w]["m"] = m.lerp(w.grad, 1 - beta2)


class SGDW(optim.SGD):
    def __init__(self, params, lr, momentum, weight_decay):
        super().__init__(params, lr, momentum)
        self.decay = weight_decay

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in (w for w in group["params"] if w.grad is not None):
                w *= 1 - group["lr"] * self.decay
        super().step()


def optimizer(path, reference, options, more=None):
    """With no reference, the class in float64 is its own, which tries dtypes and variants."""
    kind = load(path)
    if "momentum_dtype" in inspect.signature(kind).parameters:
        reference = partial(kind, momentum_dtype=torch.float64)
        kind = partial(kind, momentum_dtype=torch.float32)
    settings = {"steps": 6, **more} if more else {"steps": 8, "dtypes": DTYPES}
    backproof.torch.check_optimizer(kind, reference=reference or kind, options=options, **settings)


OPTIMIZERS = [
    ("optimi:AdamW", optim.AdamW, ADAM),
    ("optimi:Adam", optim.Adam, ADAM),
    ("optimi:RAdam", optim.RAdam, ADAM),
    ("optimi:Lion", Lion, LION),
    ("lion_pytorch:Lion", Lion, LION),
    ("lion_pytorch.foreach:Lion", Lion, LION),
    ("timm.optim.lion:Lion", Lion, LION),
    ("timm.optim.adamw:AdamWLegacy", optim.AdamW, ADAM),
    ("timm.optim.sgdw:SGDW", SGDW, MOMENTUM),
    ("timm.optim.lamb:Lamb", None, ADAM),
    ("timm.optim.adan:Adan", None, PLAIN),
    ("timm.optim.madgrad:MADGRAD", None, PLAIN),
    ("timm.optim.radam:RAdamLegacy", None, ADAM),
    ("timm.optim.adafactor_bv:AdafactorBigVision", None, PLAIN),
    (
        "pytorch_optimizer:AdaFactor",
        None,
        PLAIN | {"relative_step": False, "scale_parameter": False},
    ),
    ("pytorch_optimizer:Lion", Lion, LION),
    ("pytorch_optimizer:SGDW", SGDW, MOMENTUM),
    ("pytorch_optimizer:AdaMax", optim.Adamax, ADAM),
    ("pytorch_optimizer:AdaDelta", optim.Adadelta, PLAIN | {"lr": 1.0}),
    ("pytorch_optimizer:Lamb", None, ADAM),
    ("pytorch_optimizer:Adan", None, PLAIN),
    ("torch_optimizer:SGDW", SGDW, MOMENTUM),
    ("torch_optimizer:Adafactor", None, PLAIN),
    ("torch_optimizer:RAdam", None, ADAM),
    ("torch_optimizer:Yogi", None, ADAM),
]
MORE = {
    "torch_optimizer:": "AdaBound AdaBelief AdaMod DiffGrad NovoGrad QHAdam QHM PID AccSGD Ranger "
    "MADGRAD AdamP",
    "timm.optim.": "adopt:Adopt mars:Mars laprop:LaProp nvnovograd:NvNovoGrad adabelief:AdaBelief "
    "nadam:NAdamLegacy adamp:AdamP",
    "pytorch_optimizer:": "Ranger AdaBound AdEMAMix Prodigy NovoGrad MADGRAD CAME SM3 StableAdamW "
    "ADOPT DAdaptAdam",
}
BRIEF = {"dtypes": "float32", "weights": {"matrix": (5, 7), "vector": (9,)}, "skip": ["overwrite"]}
OPTIMIZERS += [
    (k + name, None, PLAIN, BRIEF) for k, names in MORE.items() for name in names.split()
]


def attention(q, k, v, causal):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    rows, columns = scores.shape[-2:]
    later = torch.ones(rows, columns, dtype=torch.bool).triu(columns - rows + 1)
    return scores.masked_fill(later & causal, -torch.inf).softmax(-1) @ v


def scan(a, x):
    states = [x[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(a[:, t] * states[-1] + x[:, t])
    return torch.stack(states, 1)


def sparsemax(x):
    sums = x.sort(descending=True).values.cumsum(-1)
    return (x - ((sums - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)).relu()


def hard_mish(x):
    return x * (x + 2).clamp(0, 2) / 2


def kernel(path, reference, inputs, kwargs=None, adapt=lambda found: found):
    backproof.torch.check(
        adapt(load(path)),
        reference=reference,
        inputs=inputs,
        kwargs=kwargs,
        constants=inputs.keys() & {"target"},
        dtypes="float32" if path.startswith("liger") else DTYPES,
    )


def applied(*arguments):
    return lambda function: lambda *inputs: function.apply(*inputs, *arguments)


def loss_only(function):
    return lambda x, labels: function.apply(x, labels, None)[0]


def flash(function):
    return lambda q, k, v, causal: function.apply(q, k, v, None, causal, 4, 8)


def chunked(function):
    return partial(function, q_bucket_size=4, k_bucket_size=8)


X = {"x": (9, 67)}
SQUARE = dict.fromkeys("qkv", (1, 2, 11, 8))
CACHED = SQUARE | {"q": (1, 2, 5, 8)}
FLASH = "memory_efficient_attention_pytorch.flash_attention:FlashAttentionFunction"
CHUNKED = "memory_efficient_attention_pytorch:memory_efficient_attention"
LIGER = "liger_kernel.ops."
KERNELS = [
    ("timm.layers.activations_me:swish_me", functional.silu, X),
    ("timm.layers.activations_me:mish_me", functional.mish, X),
    ("timm.layers.activations_me:hard_sigmoid_me", functional.hardsigmoid, X),
    ("timm.layers.activations_me:hard_swish_me", functional.hardswish, X),
    ("timm.layers.activations_me:hard_mish_me", hard_mish, X),
    ("entmax:sparsemax", sparsemax, X),
    ("entmax:sparsemax_bisect", sparsemax, X),
    ("mambapy.pscan:pscan", scan, dict.fromkeys("ax", (2, 8, 3, 4))),
    ("mambapy.pscan:pscan", scan, dict.fromkeys("ax", (2, 11, 3, 4))),
    (FLASH, attention, SQUARE, {"causal": True}, flash),
    (FLASH, attention, CACHED, {"causal": True}, flash),
    (CHUNKED, attention, SQUARE, {"causal": True}, chunked),
    (CHUNKED, attention, CACHED, {"causal": True}, chunked),
    (LIGER + "softmax:LigerSoftmaxFunction", lambda x: x.softmax(-1), X, None, applied()),
    (LIGER + "sparsemax:LigerSparsemaxFunction", sparsemax, X, None, applied(-1)),
    (
        LIGER + "kl_div:LigerKLDivLossFunction",
        partial(functional.kl_div, reduction="batchmean", log_target=True),
        X | {"target": (9, 67)},
        None,
        applied("batchmean", True),
    ),
    (
        LIGER + "cross_entropy:LigerCrossEntropyFunction",
        functional.cross_entropy,
        {"x": (5, 67), "labels": torch.tensor([3, -100, 66, 0, 5])},
        None,
        loss_only,
    ),
]


def reproduce():
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text()
    for finding in page.split(SECTION)[1].split("\n## ")[0].split("\n### ")[1:]:
        (code,) = re.findall(r"^```python\n(.*?)^```", finding, re.DOTALL | re.MULTILINE)
        assert "assert" in code and "backproof" not in code
        subprocess.run([sys.executable, "-c", code], check=True)
        print("reproduced:", finding.splitlines()[0])


def main(patterns):
    os.environ["TRITON_INTERPRET"] = "1"
    checks = [(optimizer, row) for row in OPTIMIZERS] + [(kernel, row) for row in KERNELS]
    for check, row in checks:
        if any(fnmatch(row[0], pattern) for pattern in patterns):
            with warnings.catch_warnings(record=True) as caught:
                try:
                    check(*row)
                    print("PASS", row[0])
                except AssertionError as error:
                    print("FAIL", row[0], f"\n{error}\n")
                except backproof.BackproofError as error:
                    print("REFUSED", row[0], f"\n{error}\n")
            for message in dict.fromkeys(str(one.message) for one in caught):
                print("  warning:", message)
            sys.stdout.flush()
    if any(fnmatch("findings", pattern) for pattern in patterns):
        reproduce()


if __name__ == "__main__":
    if sys.argv[1:] == ["--pins"]:
        print(*PINS.split())
    else:
        main(sys.argv[1:] or ["*"])
