"""JAX's part of the scripts that show a failure of a backend's op or of an optimizer."""

_LOAD = """\
def load(path):
    saved = load_file(path)
    given = (value for name, value in saved.items() if name.startswith(("0/", "initial/")))
    jax.config.update("jax_enable_x64", any(value.dtype == np.float64 for value in given))
    jax.config.update("jax_default_device", DEVICE)
    return saved
"""

OP = f"""\
import jax
import numpy as np
from safetensors.numpy import load_file


{_LOAD}

def run(function, path):
    saved, actual = load(path), {{}}
    for call, keys, options, gradients in CALLS:

        def both_passes(tensors):
            def forward(moved):
                found = function(**tensors | moved, **options, **KEYWORDS)
                return found if isinstance(found, dict) else {{"y": found}}

            outputs, pull_back = jax.vjp(forward, {{name: tensors[name] for name in gradients}})
            dys = {{k: saved.get(f"{{call}}/upstream/{{k}}", 0 * y) for k, y in outputs.items()}}
            found = {{gradients[name]: value for name, value in pull_back(dys)[0].items()}}
            return found | {{f"{{call}}/output/{{name}}": y for name, y in outputs.items()}}

        actual |= jax.jit(both_passes)({{name: saved[key] for name, key in keys.items()}})
    return saved, {{name: np.asarray(value, np.float64) for name, value in actual.items()}}
"""

OPTIMIZER = f"""\
import jax
import numpy as np
import optax
from safetensors.numpy import load_file


{_LOAD}

def run(make, path):
    saved, actual = load(path), {{}}
    names = {{name.rpartition("/")[2]: name for name in WEIGHTS}}
    weights = {{key: jax.device_put(saved[f"initial/{{name}}"]) for key, name in names.items()}}

    def made(rate):
        return make(**KEYWORDS | ({{RATE: rate}} if RATE else {{}}))

    @jax.jit
    def update(weights, state, gradients, rate):
        updates, state = made(rate).update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    state = made(RATES[0]).init(weights)
    for step, rate in enumerate(RATES):
        keys = {{k: f"{{step}}/{{v.replace('/weight/', '/grad/')}}" for k, v in names.items()}}
        weights, state = update(weights, state, {{k: saved[v] for k, v in keys.items()}}, rate)
        actual |= {{f"{{step}}/{{names[k]}}": np.asarray(w, float) for k, w in weights.items()}}
    return saved, actual
"""
