"""Run PyTorch's backward pass, in whichever way the graph allows."""

from collections.abc import Mapping, Sequence

import torch


def gradients(
    outputs: Sequence[torch.Tensor],
    leaves: Mapping[str, torch.Tensor],
    upstream: Sequence[torch.Tensor],
) -> dict[str, torch.Tensor]:
    """The gradient of each leaf: zeros if no output depends on it."""
    if not _has_reentrant_checkpoint(outputs):
        # This leaves alone the `grad` of any parameter that the user's function holds.
        found = torch.autograd.grad(outputs, [*leaves.values()], upstream, materialize_grads=True)
        return dict(zip(leaves, found, strict=True))
    torch.autograd.backward(outputs, upstream)
    return {k: torch.zeros_like(x) if x.grad is None else x.grad for k, x in leaves.items()}


def _has_reentrant_checkpoint(outputs: Sequence[torch.Tensor]) -> bool:
    """Such a node starts a backward pass of its own, which `autograd.grad` does not allow."""
    waiting, seen = [y.grad_fn for y in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if "Checkpoint" in node.name():
                return True
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return False
