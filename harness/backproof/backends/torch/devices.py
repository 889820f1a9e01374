"""Choose the device, and say what it can do."""

import torch

from backproof.system.errors import BackproofError


def find_device(name: str) -> torch.device:
    known = ["cpu"]
    if count := torch.cuda.device_count():
        known += ["cuda", *(f"cuda:{index}" for index in range(count))]
    if torch.backends.mps.is_available():
        known += ["mps", "mps:0"]
    if name not in known:
        raise BackproofError(
            f"PyTorch {torch.__version__} has no device {name!r} on this machine. "
            f"Set --option device to one that it has: {', '.join(known)}."
        )
    return torch.device(name)


def cuda_precision(tf32: str, device: torch.device) -> str | None:
    """PyTorch's `fp32_precision` for the option `tf32`, or None on a device without TF32."""
    if tf32 not in ("on", "off"):
        raise BackproofError(f"the option tf32 is on or off, not {tf32!r}")
    if device.type == "cuda":
        return "tf32" if tf32 == "on" else "ieee"
    if tf32 == "on":
        raise BackproofError("the option tf32=on needs --option device=cuda")
    return None
