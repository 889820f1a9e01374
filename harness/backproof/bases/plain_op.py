"""Call a plain function of tensors as an op, with what its signature names and nothing less."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from backproof.bases.signatures import BY_NAME, has_rest, is_required, name_of, parameters_of
from backproof.model.options import op_of
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.ops.declaration import declared, defaults
from backproof.system.errors import BackproofError, InvalidCase, Unsupported
from backproof.system.suggestions import did_you_mean


class PlainOp:
    """An op as `AutogradBackend` calls it.

    A name that is both a tensor and the option that switches it on, as `bias` is, is the tensor.
    """

    def __init__(self, kind: str, function: Callable[..., Any]) -> None:
        self.kind, self.function, self.op = kind, function, OPS[kind]
        self.title = f"{name_of(function)} ({kind})".replace(f"{kind} ({kind})", kind)
        parameters = parameters_of(function)
        self.named = {name for name, one in parameters.items() if one.kind in BY_NAME}
        self.required = [name for name, one in parameters.items() if is_required(one)]
        self.has_rest = has_rest(parameters)
        self.tensors = self.op.inputs | self.op.weights
        self.options = [name for name in defaults(self.op) if name not in self.tensors]
        known = [*self.tensors, *self.options, "training"]
        for name in self.required:
            if name not in self.named or not (name in known or self._is_numbered(name)):
                raise BackproofError(
                    f"{self.title} needs {name}, which it cannot be given by that name."
                    f"{did_you_mean(name, known)} It can take: {', '.join(known)}."
                )
        if (first := next(iter(self.op.inputs))) not in self.named:
            raise BackproofError(
                f"{self.title} must name its arguments, such as {first}. "
                f"It can take: {', '.join(known)}."
            )

    def __call__(self, node: Node, training: bool, **tensors: Any) -> Any:
        return self.function(**self.arguments(node, training, tensors))

    def arguments(self, node: Node, training: bool, tensors: dict[str, Any]) -> dict[str, Any]:
        """Raises `Unsupported` if the signature leaves out anything that matters."""
        op = op_of(node)
        if not training:
            masks = [name for name, port in self.op.inputs.items() if port.kind == "mask"]
            tensors = {name: value for name, value in tensors.items() if name not in masks}
        lacking = [name for name in tensors if not self._takes(name)]
        lacking += [name for name in self._in_use(node) if name not in self.named]
        has_state = any(port.kind == "state" for port in self.op.inputs.values())
        lacking += ["training"] * (has_state and not training and "training" not in self.named)
        if lacking:
            raise Unsupported(f"{self.title} takes no {', '.join(lacking)}")
        offered = {name: getattr(op, name) for name in self.options} | {"training": training}
        arguments = tensors | {k: v for k, v in offered.items() if k in self.named}
        if absent := [name for name in self.required if name not in arguments]:
            raise Unsupported(f"{self.title} has no default for {', '.join(absent)}")
        return arguments

    def _takes(self, tensor: str) -> bool:
        """`**rest` could swallow anything, so it gets only what cannot well be named."""
        return tensor in self.named or (self.has_rest and self._is_numbered(tensor))

    def _is_numbered(self, name: str) -> bool:
        """A weight of one of several layers, such as `kernel_l0`."""
        return any(name.startswith(f"{weight}_l") for weight in self.op.weights)

    def _in_use(self, node: Node) -> Iterator[str]:
        """The options without which the node would be another."""
        op = op_of(node)
        for name in self.options:
            # What an op with weights has no default for is a size of theirs.
            if self.op.weights and defaults(self.op)[name] is msgspec.NODEFAULT:
                continue
            try:
                without = {k: v for k, v in node.options.items() if k != name}
                if declared(OPS, self.kind, without) == op:
                    continue
            except InvalidCase:
                pass
            yield name
