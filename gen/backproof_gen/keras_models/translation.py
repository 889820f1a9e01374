"""Make a case from a Keras model, or refuse with all that stands in the way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np

from backproof.generate.authoring import case, step
from backproof.generate.drawing import seed_of, uniform
from backproof.model.case import Case
from backproof.system.errors import BackproofError
from backproof.tensors.names import parse, qualify, with_role
from backproof_gen.keras_models.activations import merge_activations
from backproof_gen.keras_models.agreement import Translation, computed, confirm_agreement
from backproof_gen.keras_models.batches import Input, batches, label_of
from backproof_gen.keras_models.graph import Draft, Graph, Value, Weight, keras_name, to_array
from backproof_gen.keras_models.kinks import with_slopes_at_zero
from backproof_gen.keras_models.loss import Loss, add_loss_nodes, target_of, translate_loss
from backproof_gen.keras_models.optimizer import check_optimizer, learning_rates, rule_of, slots_of
from backproof_gen.keras_models.request import Request
from backproof_gen.keras_models.sizing import fed, sized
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
    output = f"{next(reversed(graph.nodes))}/output/y"
    value = "loss" if loss.is_plain else add_loss_nodes(graph, loss, Value(output)).source
    inputs = [_input(graph, f"input{n}", tensor) for n, tensor in enumerate(model.inputs)]
    given = batches(inputs, request)
    feeds = [{f"input{n}": b.inputs[one.name] for n, one in enumerate(inputs)} for b in given]
    size = len(feeds[0]["input0"])
    states = _named(graph, "input", lambda draft: draft.state)
    if fixed := {state.shape[1] for state in states.values()} - {size}:
        raise BackproofError(
            f"{request.origin} is stateful, so its batch must be {fixed.pop()}, not {size}"
        )
    statistics = _named(graph, "input", lambda draft: draft.statistics)
    first = states | {name: to_array(variable) for name, variable in statistics.items()}
    nodes, shapes, masks = sized(graph, feeds[0])

    steps, labels = [], []
    for number, rate in enumerate(learning_rates(model.optimizer, request.steps)):
        tensors = fed(graph, feeds[number]) | ({} if number else first)
        for name, (shape, dropped) in masks.items():
            kept = uniform(seed_of(request.id, number, name), shape) >= dropped
            tensors[name] = kept.astype(np.float32)
        seed = seed_of(request.id, number, "label")
        label = label_of(given[number].labels, loss, shapes[output], request.data_origin, seed)
        if loss.is_plain:
            tensors["label"] = label
        else:
            target = target_of(loss, label, request.data_origin)
            tensors[f"{parse(value).node}/input/target"] = target
            tensors[with_role(value, "upstream")] = np.ones((), np.float32)
        labels.append(label)
        steps.append(step(tensors, learning_rate=rate, carry=bool(states and number)))
    weights, tied = _owned(_named(graph, "weight", lambda draft: draft.weights))
    trained = {name: weight for name, weight in weights.items() if weight.variable.trainable}
    initial = {name: weight.view(to_array(weight.variable)) for name, weight in weights.items()}
    constants = _named(graph, "input", lambda draft: draft.constants)
    built = case(
        request.id,
        f"A Keras model, trained on {'drawn' if request.data is None else 'given'} data.",
        nodes=nodes,
        initial=initial | slots_of(trained, model.optimizer),
        loss=loss.name if loss.is_plain else None,
        optimizer=rule_of(model.optimizer),
        steps=steps,
        tied=tied,
        frozen=[name for name in weights | constants if name not in trained],
    )
    results = computed(built, request.origin)
    variables = weights | {name: Weight(variable) for name, variable in statistics.items()}
    translation = Translation(built, loss, variables, labels, output, value)
    confirm_agreement(model, translation, results, given, request.origin)
    return with_slopes_at_zero(built, results)


def _named(graph: Graph, role: str, part: Callable[[Draft], Mapping[str, Any]]) -> dict[str, Any]:
    """One part of every node, under the case's names."""
    return {k: v for n, d in graph.nodes.items() for k, v in qualify(part(d), n, role).items()}


def _owned(weights: Mapping[str, Weight]) -> tuple[dict[str, Weight], dict[str, str]]:
    """A layer's first call owns its weights. Returns those, and the later calls' ties to them."""
    owners: dict[tuple[int, str], str] = {}
    tied = {}
    for name, weight in weights.items():
        owner = owners.setdefault((id(weight.variable), parse(name).tensor), name)
        if owner != name:
            tied[name] = owner
    return {name: weights[name] for name in owners.values()}, tied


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
    if not model.trainable_weights:
        graph.lack("no trainable weights")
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
    _check_sharing(graph)
    check_optimizer(graph, model.optimizer)
    if graph.lacks:
        raise refusal(origin, graph.lacks)
    return graph, loss


def _check_sharing(graph: Graph) -> None:
    """Only the calls of one layer can be tied, since they hold a variable in the same way."""
    uses: dict[int, tuple[str, object]] = {}
    for name, draft in graph.nodes.items():
        for variable in (weight.variable for weight in draft.weights.values()):
            use = draft.op, [k for k, w in draft.weights.items() if w.variable is variable]
            if uses.setdefault(id(variable), use) != use:
                graph.lacks.append(f"{name}: the variable {variable.name}, which has another role")


def _input(graph: Graph, source: str, tensor: Any) -> Input:
    tables = [d.options["rows"] for d, port in graph.readers(source) if port == "indices"]
    padded = any(draft.lengths == source for draft in graph.nodes.values())
    integer = not keras.backend.is_float_dtype(tensor.dtype)
    return Input(tensor.name, tuple(tensor.shape), min(tables, default=None), padded, integer)
