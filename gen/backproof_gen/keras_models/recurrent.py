"""SimpleRNN, LSTM, GRU and Bidirectional as nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backproof.ops import OPS
from backproof.tensors.names import parse
from backproof_gen.keras_models.activations import in_cell
from backproof_gen.keras_models.graph import Graph, Lacking, Value, Weight, keras_name, to_array

_OPS = {"SimpleRNN": "rnn", "LSTM": "lstm", "GRU": "gru"}


def recurrent(
    graph: Graph, layer: Any, x: Value, initial_state: Value | Sequence[Value] = ()
) -> Value | list[Value]:
    order = "processing" if layer.go_backwards and layer.return_sequences else "input"
    if x.mask and order == "processing":
        raise Lacking("go_backwards with return_sequences on a masked input")
    initial = [initial_state] if isinstance(initial_state, Value) else initial_state
    y, *states = _node(graph, layer.name, [layer], x, initial, order)
    return [y, *states] if layer.return_state else y


def bidirectional(
    graph: Graph, layer: Any, x: Value, initial_state: Sequence[Value] = ()
) -> Value | list[Value]:
    pair = forward, backward = layer.forward_layer, layer.backward_layer
    if others := {keras_name(sweep) for sweep in pair} - _OPS.keys():
        raise Lacking(f"around {min(others)}")
    if forward.go_backwards:
        raise Lacking("a forward layer with go_backwards")
    if layer.merge_mode not in ("concat", "sum"):
        graph.lack(f"merge_mode={layer.merge_mode!r}")
    alike = type(forward) is type(backward) and _options(graph, forward) == _options(
        graph, backward
    )
    # One node has one input mask and one tensor for each state, where Keras has two.
    apart = forward.dropout or backward.dropout or initial_state or layer.return_state
    if alike and layer.merge_mode == "concat" and not apart:
        return _node(graph, layer.name, pair, x)[0]
    half = len(initial_state) // 2
    a, *first = _node(graph, f"{layer.name}_forward", [forward], x, initial_state[:half])
    b, *second = _node(graph, f"{layer.name}_backward", [backward], x, initial_state[half:])
    op = "add" if layer.merge_mode == "sum" else "concat"
    y = replace(graph.add(layer.name, op, {"x": a, "other": b}), mask=a.mask)
    return [y, *first, *second] if layer.return_state else y


def _options(graph: Graph, layer: Any) -> dict[str, Any]:
    cell, op = layer.cell, _OPS[keras_name(layer)]
    options = {
        "units": cell.units,
        "activation": in_cell(graph, keras_name(cell.activation)),
        "biases": len(cell.bias.shape) if cell.use_bias else 0,
        "return_sequences": layer.return_sequences,
        "recurrent_dropout": float(cell.recurrent_dropout),
    }
    if op != "rnn":
        options["gate_activation"] = in_cell(graph, keras_name(cell.recurrent_activation))
        if cell.recurrent_dropout or (cell.dropout and cell.implementation == 1):
            which = "recurrent_dropout" if cell.recurrent_dropout else "dropout"
            graph.lack(f"{which}, for which Keras draws another mask for each gate")
    if op == "gru":
        options["reset_after"] = cell.reset_after
    return options


def _weights(cell: Any, end: str) -> dict[str, Weight]:
    weights = {"kernel": Weight(cell.kernel), "recurrent_kernel": Weight(cell.recurrent_kernel)}
    if cell.use_bias and len(cell.bias.shape) == 2:
        weights["bias"] = Weight(cell.bias, lambda both: both[0])
        weights["recurrent_bias"] = Weight(cell.bias, lambda both: both[1])
    elif cell.use_bias:
        weights["bias"] = Weight(cell.bias)
    return {name + end: weight for name, weight in weights.items()}


def _node(
    graph: Graph,
    name: str,
    sweeps: Sequence[Any],
    x: Value,
    initial: Sequence[Value] = (),
    order: str = "input",
) -> list[Value]:
    """One node for one Keras layer or for a pair. Returns `y`, then a single sweep's states."""
    layer = sweeps[0]
    op, options = _OPS[keras_name(layer)], _options(graph, layer)
    carries, units = OPS[op].carries, options["units"]
    direction = "reverse" if layer.go_backwards else "forward"
    options |= {"direction": "bidirectional" if sweeps[1:] else direction, "output_order": order}
    if x.mask and layer.return_sequences and not layer.zero_output_for_mask:
        options["padded_output"] = "repeat"
    if initial and layer.stateful:
        raise Lacking("initial_state on a stateful layer")

    inputs = {"x": x}
    if layer.dropout:
        rate = float(layer.dropout)
        inputs["x"] = graph.add(f"{name}_dropout", "dropout", {"x": x}, rate=rate, shared_axes=[1])
    for port, state in zip(carries, initial, strict=False):
        inputs[port] = graph.add(f"{name}_{port}", "reshape", {"x": state}, shape=[1, None, units])
    weights: dict[str, Weight] = {}
    for sweep, end in zip(sweeps, ("_l0", "_l0_reverse"), strict=False):
        weights |= _weights(sweep.cell, end)
    y = graph.add(name, op, inputs, weights, **options)

    name = parse(y.source).node
    graph.nodes[name].lengths = x.mask
    for number, port in enumerate(carries if layer.stateful else ()):
        graph.nodes[name].state[port] = np.stack([to_array(s.states[number]) for s in sweeps])
    outputs = [replace(y, mask=x.mask if layer.return_sequences else None)]
    for port in carries.values() if layer.return_state else ():
        state = Value(f"{name}/output/{port}")
        outputs.append(graph.add(f"{name}_{port}", "reshape", {"x": state}, shape=[None, units]))
    return outputs


LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_OPS, recurrent),
    "Bidirectional": bidirectional,
}
