"""Choose the device and its float32 arithmetic."""

import torch

from backproof.errors import BackproofError


def find_device(name: str) -> torch.device:
    known = ["cpu"]
    if count := torch.cuda.device_count():
        known += ["cuda", *(f"cuda:{index}" for index in range(count))]
    if name not in known:
        raise BackproofError(
            f"PyTorch {torch.__version__} has no device {name!r} on this machine. "
            f"Set --option device to one that it has: {', '.join(known)}."
        )
    return torch.device(name)


def set_tf32(switch: str, device: torch.device) -> None:
    """cuDNN rounds float32 operands to TF32 unless told not to, and that is not float32."""
    if switch not in ("on", "off"):
        raise BackproofError(f"the option tf32 is on or off, not {switch!r}")
    if device.type == "cuda":
        backends = torch.backends
        for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            kernels.fp32_precision = "tf32" if switch == "on" else "ieee"
    elif switch == "on":
        raise BackproofError("the option tf32=on needs --option device=cuda")
