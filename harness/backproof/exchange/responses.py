"""Read the response to a request, trusting nothing about it."""

import math
from contextlib import suppress
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets safetensors read bfloat16)
import msgspec
from safetensors import SafetensorError, safe_open

from backproof.exchange.messages import KEY, Response
from backproof.exchange.requests import request_id
from backproof.model.case import Case
from backproof.model.plan import plan
from backproof.system.errors import Malformed, Unsupported
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import is_debug

HEADER_BYTES = 1 << 20
BYTES_PER_NAME = 512
DEBUG_BYTES = 1 << 30


def read_response(path: Path, case: Case, dtype: str) -> list[Tensors]:
    """Return each step's tensors, or raise `Malformed` or `Unsupported`."""
    if not path.is_file():
        raise Malformed(f"there is no response {path.name}")
    # Enough for every tensor of every step in float64, and twice over.
    sizes = (16 * math.prod(t.shape) + BYTES_PER_NAME for step in plan(case) for t in step.values())
    size, limit = path.stat().st_size, HEADER_BYTES + sum(sizes)
    if size > limit and size > limit + _room_for_debugging(path):
        raise Malformed(f"the response has {size:,} bytes, and this case needs under {limit:,}")

    steps: dict[str, Tensors] = {str(number): {} for number in range(len(case.steps))}
    try:
        with safe_open(path, "numpy") as file:
            _check_metadata((file.metadata() or {}).get(KEY), case, dtype)
            for name in file.keys():  # noqa: SIM118 (not a mapping)
                step, _, tensor = name.partition("/")
                if step not in steps:
                    raise Malformed(f"the response's {name!r} does not start with a step's number")
                steps[step][tensor] = file.get_tensor(name)
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise Malformed(f"the response is not a readable safetensors file: {error}") from None
    return list(steps.values())


def _room_for_debugging(path: Path) -> int:
    """Only the header is read."""
    with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        shapes = (file.get_slice(name).get_shape() for name in filter(is_debug, file.keys()))
        return min(DEBUG_BYTES, sum(8 * math.prod(shape) for shape in shapes))
    return 0


def _check_metadata(text: str | None, case: Case, dtype: str) -> None:
    if text is None:
        raise Malformed(f"the response's metadata lacks the key {KEY!r}")
    try:
        response = msgspec.json.decode(text, type=Response)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Malformed(f"the response's {KEY!r} metadata is invalid: {error}") from None
    if response.request != request_id(case, dtype):
        raise Malformed("the response was made for another request. Export the requests again.")
    if response.unsupported is not None:
        raise Unsupported(response.unsupported)
