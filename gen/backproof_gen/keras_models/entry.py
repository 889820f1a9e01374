"""The two ways in: a .keras file, and a live model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from backproof.model.case import Case
from backproof.model.gradients import owner_of
from backproof.runner.worker import Lost, Worker
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.names import parse
from backproof_gen import recording
from backproof_gen.keras_models import loading
from backproof_gen.keras_models.request import request


def case_from_file(
    path: Path, data: Path | None, steps: int | None, batch: int | None, time: int | None
) -> Case:
    config = loading.read_config(path)
    requested = request(path.stem, str(path), data, steps, batch, time)
    # A worker keeps TensorFlow's chatter off the terminal, and gives its memory back.
    worker = Worker("Keras", f"{loading.__name__}:Loader")
    try:
        case: Case = worker.call("case", path, config, requested)
    except Lost as lost:
        last = "\n".join(worker.output.strip().splitlines()[-8:])
        raise BackproofError(f"{path} could not be translated: {lost}\n{last}".strip()) from None
    finally:
        worker.close(at_once=True)
    return case


def caveat(case: Case) -> str | None:
    """Where the golden is known to differ from the model's own training."""
    rule = case.optimizer
    if rule is None or (
        rule.kind == "sgd" and not (rule.options["clip_norm"] or rule.options["clip_value"])
    ):
        return None
    readers: dict[str, list[str]] = {}
    for node in (node for node in case.nodes if node.op == "embedding"):
        if (table := owner_of(case, f"{node.name}/weight/table")) not in case.frozen:
            readers.setdefault(parse(table).node, []).append(node.name)
    for name, nodes in readers.items():
        indices = (
            np.concatenate([step.inputs(node)["indices"].ravel() for node in nodes])
            for step in case.steps
        )
        if any(np.unique(one).size < one.size for one in indices):
            return (
                f"a batch repeats an index of {name}. The golden sums that row's gradients "
                "before the optimizer sees them. Keras on TensorFlow squares and clips them one "
                "by one, so its own training gives other weights."
            )
    return None


def record_model(
    model: Any,
    out: str | os.PathLike[str],
    *,
    data: Mapping[str, Any] | str | Path | None = None,
    steps: int = 3,
    batch: int | None = None,
    time: int | None = None,
    name: str | None = None,
) -> Path:
    """Record training steps of a compiled Keras model as `model/<name>`, and return the file.

    The model, its optimizer and Keras's settings are only read; the recorder runs in another
    process. `data` is an .npz file or a mapping with the inputs and the labels `y`. Without it,
    data is drawn, with `batch` and `time` for the sizes that the model leaves open. Raises
    `backproof.BackproofError` if the model cannot be recorded exactly.
    """
    from backproof_gen.keras_models.translation import translate

    name = name or str(getattr(model, "name", "model"))
    case = translate(model, request(name, f"the model {name!r}", data, steps, batch, time))
    suite = Suite(Path(out))
    (outcome,) = recording.record([case], suite, jobs=1, write=True)
    if outcome.state == "refused":
        raise BackproofError(f"refused {case.id}: {outcome.reason}")
    if note := caveat(case):
        warnings.warn(f"{case.id}: {note}", stacklevel=2)
    return suite.path(case.id)
