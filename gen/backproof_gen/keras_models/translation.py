"""Make a case from a Keras model, or refuse with all that stands in the way."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from backproof.generate.authoring import NodeDraft, case, node, step
from backproof.generate.drawing import seed_of, uniform
from backproof.model.case import Case
from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Shape, Tensors
from backproof.tensors.names import qualify
from backproof_gen.keras_models.activations import merge_activations
from backproof_gen.keras_models.agreement import confirm_agreement
from backproof_gen.keras_models.batches import Input, batches, label_of
from backproof_gen.keras_models.graph import Graph, Value, keras_name, to_array
from backproof_gen.keras_models.loss import Loss, translate_loss
from backproof_gen.keras_models.optimizer import check_optimizer, learning_rates, rule_of, slots_of
from backproof_gen.keras_models.request import Request
from backproof_gen.keras_models.walk import MODELS, PADDING, walk


def refusal(origin: str, lacks: Iterable[str]) -> BackproofError:
    listed = "".join(f"  {lack}\n" for lack in dict.fromkeys(lacks))
    return BackproofError(
        f"{origin} cannot be recorded exactly, because of:\n{listed}"
        "Record a copy of the model without these. docs/own-models.md lists what is supported."
    )


def translate(model: Any, request: Request) -> Case:
    """Only reads the model."""
    graph, loss = _graph_of(model, request.origin)
    inputs = [_input(graph, f"input{n}", tensor) for n, tensor in enumerate(model.inputs)]
    given = batches(inputs, request)
    feeds = [{f"input{n}": b.inputs[one.name] for n, one in enumerate(inputs)} for b in given]
    size = len(feeds[0]["input0"])
    states = {k: v for n, d in graph.nodes.items() for k, v in qualify(d.state, n, "input").items()}
    if fixed := {state.shape[1] for state in states.values()} - {size}:
        raise BackproofError(
            f"{request.origin} is stateful, so its batch must be {fixed.pop()}, not {size}"
        )
    nodes, output, masks = _sized(graph, feeds[0])

    steps = []
    for number, rate in enumerate(learning_rates(model.optimizer, request.steps)):
        tensors = _fed(graph, feeds[number]) | ({} if number else states)
        for name, (shape, dropped) in masks.items():
            kept = uniform(seed_of(request.id, number, name), shape) >= dropped
            tensors[name] = kept.astype(np.float32)
        labels, seed = given[number].labels, seed_of(request.id, number, "label")
        tensors["label"] = label_of(
            labels, loss.name, loss.sparse, output, request.data_origin, seed
        )
        steps.append(step(tensors, learning_rate=rate, carry=bool(states and number)))
    weights = {
        f"{name}/weight/{short}": weight
        for name, draft in graph.nodes.items()
        for short, weight in draft.weights.items()
    }
    initial = {name: weight.view(to_array(weight.variable)) for name, weight in weights.items()}
    built = case(
        request.id,
        f"A Keras model, trained on {'drawn' if request.data is None else 'given'} data.",
        nodes=nodes,
        initial=initial | slots_of(graph, model.optimizer),
        loss=loss.name,
        optimizer=rule_of(model.optimizer),
        steps=steps,
    )
    confirm_agreement(model, weights, given, loss, built, request.origin)
    return built


def _graph_of(model: Any, origin: str) -> tuple[Graph, Loss]:
    if (kind := keras_name(model)) not in MODELS:
        raise BackproofError(
            f"{origin} has the class {type(model).__name__}, but only a Sequential or functional "
            "Keras 3 model can be recorded. Build it as keras.Model(inputs, outputs)."
        )
    if kind == "Sequential" and model._functional is None:
        raise BackproofError(f"{origin} has no input shape. Start it with keras.Input(shape).")
    graph = Graph()
    outputs = walk(graph, model, [Value(f"input{n}") for n in range(len(model.inputs))])
    graph.title = "the model"
    if outputs[1:]:
        graph.lack(f"{len(outputs)} outputs, not one")
    if not model.weights:
        graph.lack("no weights")
    if model.activity_regularizer is not None:
        graph.lack("an activity regularizer")
    if len({bool(d.state) for d in graph.nodes.values() if d.op in ("rnn", "lstm", "gru")}) > 1:
        graph.lack("stateful and stateless recurrent layers together")
    if not model.compiled or model.optimizer is None or model.loss is None:
        advice = "no loss or no optimizer. Call model.compile(optimizer, loss) first"
        if not graph.lacks:
            raise BackproofError(f"{origin} has {advice}.")
        raise refusal(origin, [*graph.lacks, f"the model: {advice}"])
    loss = translate_loss(graph, model, outputs[0])
    if not outputs[1:]:
        graph.prune(loss.output)
        if not graph.lacks and any(node.op == PADDING for node in graph.nodes.values()):
            graph.lacks.append("NotEqual: no op expresses it")
    merge_activations(graph)
    check_optimizer(graph, model.optimizer)
    if graph.lacks:
        raise refusal(origin, graph.lacks)
    return graph, loss


def _input(graph: Graph, source: str, tensor: Any) -> Input:
    tables = [d.options["rows"] for d, port in graph.readers(source) if port == "indices"]
    padded = any(draft.lengths == source for draft in graph.nodes.values())
    integer = not keras.backend.is_float_dtype(tensor.dtype)
    return Input(tensor.name, tuple(tensor.shape), min(tables, default=None), padded, integer)


def _fed(graph: Graph, feed: Mapping[str, Any]) -> Tensors:
    """The model's inputs under the names of the ports that read them."""
    tensors = {}
    for name, draft in graph.nodes.items():
        for port, value in draft.inputs.items():
            if value.source in feed:
                tensors[f"{name}/input/{port}"] = feed[value.source]
        if draft.lengths:
            tensors[f"{name}/input/lengths"] = np.count_nonzero(feed[draft.lengths], axis=1)
    return tensors


def _sized(
    graph: Graph, feed: Tensors
) -> tuple[list[NodeDraft], Shape, dict[str, tuple[Shape, float]]]:
    """The nodes for a batch, the shape of the output, and each dropout mask's shape and rate."""
    known = {name: value.shape for name, value in _fed(graph, feed).items()}
    nodes, masks = [], {}
    for name, draft in graph.nodes.items():
        sources = {port: v.source for port, v in draft.inputs.items() if v.source not in feed}
        options = draft.options
        if draft.op == "reshape":
            shape = [len(feed["input0"]) if size is None else size for size in options["shape"]]
            elements = math.prod(known[sources.get("x", f"{name}/input/x")])
            options = {"shape": [elements // -math.prod(shape) if n < 0 else n for n in shape]}
        nodes.append(node(draft.op, name, sources=sources, **options))
        made = nodes[-1].node
        shapes = node_shapes(made, op_of(made), known)
        known |= qualify(shapes.outputs, name, "output")
        for port, rate in (("mask", "rate"), ("recurrent_mask", "recurrent_dropout")):
            if options.get(rate):
                masks[f"{name}/input/{port}"] = shapes.inputs[port], options[rate]
    return nodes, shapes.outputs["y"], masks
