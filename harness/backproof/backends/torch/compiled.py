"""The whole graph, loss included, under `torch.compile` with Inductor."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from backproof.backends.torch.backend import TorchBackend
from backproof.backends.torch.graph import GraphRun
from backproof.backends.torch.layer import Values
from backproof.model.case import Case
from backproof.model.traits import has_sparse_gradients
from backproof.system.errors import Unsupported
from backproof.tensors.names import role

Function = Callable[[Values], Values]


class CompiledRun(GraphRun):
    def __init__(self, backend: TorchBackend, dtype: str) -> None:
        super().__init__(backend, dtype)
        self.programs: dict[str, tuple[torch.fx.GraphModule, Function]] = {}

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        torch.compiler.reset()  # Dynamo keeps few versions of a function, and all of them alive.
        return super().run(case, dtype)

    def lay_out(self, tensor: torch.Tensor, layout: Any, gradient_layout: Any) -> torch.Tensor:
        """Inductor chooses the layouts inside the graph."""
        return tensor

    def vjp(self, function: Function, primals: Values, upstream: Values) -> tuple[Values, Values]:
        return super().vjp(partial(self._call, function), primals, upstream)

    def compile(self, function: Function) -> Function:
        def step(given: Values) -> Values:
            has_backward = any(role(name).seeds_gradient for name in given)
            return function(given) if has_backward else self._call(function, given)

        return step

    def _call(self, function: Function, tensors: Values) -> Values:
        """Dynamo would break the graph at the harness's own Python, so it gets a trace of the ops.

        The trace is taken before autograd and any decomposition. It holds the indices and masks
        as buffers, so a step that traces to the same code reuses the compiled program.
        """
        function(tensors)  # Builds the modules, whose initialisation is no part of the graph.
        trace = make_fx(function, pre_dispatch=True, _error_on_data_dependent_ops=False)(tensors)
        if trace.code not in self.programs:
            self.programs[trace.code] = trace, torch.compile(trace, fullgraph=True, dynamic=False)
        first, program = self.programs[trace.code]
        for name, value in trace.named_buffers():
            setattr(first, name, value)
        return program(tensors)


class CompiledBackend(TorchBackend):
    """PyTorch with both passes compiled. The optimizer runs eagerly, as in most training loops."""

    graph_run = CompiledRun

    def __init__(self, device: str = "cpu", tf32: str = "off") -> None:
        super().__init__(device, tf32, mode="graph")

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        if case.mesh or not case.nodes:
            raise Unsupported("nothing here is compiled, so the torch backend covers it")
        if any(node.op in ("rnn", "lstm", "gru") for node in case.nodes):
            raise Unsupported("torch.compile leaves PyTorch's recurrent layers out of the graph")
        if has_sparse_gradients(case):
            raise Unsupported("torch.compile has no sparse tensors")
        return super().run(case, dtype)
