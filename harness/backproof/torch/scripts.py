"""PyTorch's part of the scripts that show a failure of a backend's op or of an optimizer."""

_LOAD = """\
def load(saved, key):
    value, name = saved[key].to(DEVICE, copy=True), key.partition("/")[2]
    if name not in STRIDES:
        return value
    memory = value.new_ones(3 * value.numel())
    memory[torch.arange(len(memory)).as_strided(value.shape, STRIDES[name])] = value
    return memory.as_strided(value.shape, STRIDES[name])
"""

OP = f"""\
import torch
from safetensors.torch import load_file


{_LOAD}

def run(function, path):
    saved, actual = load_file(path), {{}}
    for call, keys, options, gradients in CALLS:
        tensors = {{name: load(saved, key) for name, key in keys.items()}}
        leaves = {{key: tensors[name].requires_grad_() for name, key in gradients.items()}}
        found = function(**tensors, **options, **KEYWORDS)
        outputs = found if isinstance(found, dict) else {{"y": found}}
        actual |= {{f"{{call}}/output/{{name}}": y.clone() for name, y in outputs.items()}}
        seeded = {{f"{{call}}/upstream/{{k}}": y for k, y in outputs.items() if y.requires_grad}}
        if seeded := {{key: y for key, y in seeded.items() if key in saved}}:
            dys = [load(saved, key) for key in seeded]
            torch.autograd.backward([*seeded.values()], dys)
            for key, x in leaves.items():
                actual[key] = torch.zeros_like(x) if x.grad is None else x.grad
    return saved, {{k: v.detach().to_dense().cpu().double() for k, v in actual.items()}}
"""

OPTIMIZER = f"""\
import copy

import torch
from safetensors.torch import load_file


{_LOAD}

def run(make, path):
    saved = load_file(path)
    weights = {{name: torch.nn.Parameter(load(saved, f"initial/{{name}}")) for name in WEIGHTS}}
    if weights[WEIGHTS[0]].dtype == torch.float64:
        torch.set_default_dtype(torch.float64)
    optimizer, actual = make(list(weights.values()), **KEYWORDS), {{}}
    for step, rate in enumerate(RATES):
        if step and step == RELOAD_AFTER:
            checkpoint = copy.deepcopy(optimizer.state_dict())
            optimizer = make(list(weights.values()), **KEYWORDS)
            optimizer.load_state_dict(checkpoint)
        for group in optimizer.param_groups if RATE or rate != RATES[max(step - 1, 0)] else ():
            group["lr"] = rate
        for name, weight in weights.items():
            key = f"{{step}}/{{name.replace('/weight/', '/grad/')}}"
            weight.grad = load(saved, key) if key in saved else None
            actual |= {{key: weight.grad}} if key in saved and KEEPS_GRADIENTS else {{}}
        optimizer.step()
        actual |= {{f"{{step}}/{{name}}": w.detach().clone() for name, w in weights.items()}}
    return saved, {{name: value.cpu().double() for name, value in actual.items()}}
"""
