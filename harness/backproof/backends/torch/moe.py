"""The mixture of experts, on `topk`, indexing and `index_add`."""

import torch
from torch.nn import functional

from backproof.backends.torch.layer import Layout, TorchLayer, Values
from backproof.backends.torch.tensors import at_least_float32
from backproof.ops import moe as ops


class MoE(TorchLayer):
    """The kernels are laid out as `torch.nn.Linear` has them."""

    op: ops.MoE
    layouts = {
        "router": Layout("router", (1, 0)),
        "gate_kernel": Layout("gate", (0, 2, 1)),
        "up_kernel": Layout("up", (0, 2, 1)),
        "down_kernel": Layout("down", (0, 2, 1)),
    }

    def build(self, weights: Values) -> torch.nn.Module:
        laid_out = self.to_torch(weights)
        return torch.nn.ParameterDict({k: torch.empty_like(v) for k, v in laid_out.items()})

    def call(self, inputs: Values) -> Values:
        op, w = self.op, self.module
        x = inputs["x"].reshape(-1, inputs["x"].shape[-1])
        wide = at_least_float32(x.dtype)
        p = functional.softmax(functional.linear(x, w.router), -1, dtype=wide)
        chosen = inputs["choices"] if "choices" in inputs else p.topk(op.top_k).indices
        chosen = chosen.reshape(-1, op.top_k)
        gates = p.gather(1, chosen)
        if op.renormalize:
            gates = gates / gates.sum(-1, keepdim=True)

        y = torch.zeros(x.shape, dtype=wide, device=x.device)
        for e, (gate, up, down) in enumerate(zip(w.gate, w.up, w.down, strict=True)):
            tokens, ranks = torch.where(chosen == e)
            rows = x[tokens]
            hidden = functional.silu(functional.linear(rows, gate)) * functional.linear(rows, up)
            y = y.index_add(0, tokens, functional.linear(hidden, down) * gates[tokens, ranks, None])

        count = functional.one_hot(chosen, op.experts).sum((0, 1)).to(wide)
        load = count / (chosen.numel() if op.balance_over == "assignments" else len(x))
        balance_loss = op.experts * (load * p.mean(0)).sum()
        return {
            "y": y.to(x.dtype).view(inputs["x"].shape),
            "balance_loss": balance_loss.to(x.dtype),
        }
