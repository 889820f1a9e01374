"""The files that `backproof init` writes."""

import os
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from backproof.gate.update import update_baseline
from backproof.runner.check import Run, Settings
from backproof.scaffold.workflow import fill_workflow
from backproof.store.selection import select_cases
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import DTYPES

BACKEND, TEST = "my_backend.py", "test_conformance.py"
WORKFLOW, BASELINE = ".github/workflows/backproof.yml", "baseline.toml"
KINDS = {"numpy": "my_backend.py", "torch": "torch_backend.txt", "jax": "jax_backend.txt"}
PACKAGES = {"torch": "torch", "jax": "jax flax optax"}


def write_scaffold(folder: Path, kind: str = "numpy") -> list[Path]:
    """Write a backend, its test, a workflow and the baseline that gates it; or else nothing."""
    texts = {
        BACKEND: _template(KINDS[kind]),
        TEST: _template("conformance_test.txt"),
        WORKFLOW: fill_workflow(_template("workflow.yml"), PACKAGES.get(kind, "")),
    }
    paths = [folder / name for name in (*texts, BASELINE)]
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise BackproofError(
            f"{', '.join(taken)} already exist{'s' * (len(taken) == 1)}, so nothing was written. "
            "Name another folder."
        )
    if missing := [name for name in PACKAGES.get(kind, "").split() if not find_spec(name)]:
        raise BackproofError(
            f"--kind {kind} needs {', '.join(missing)}: pip install 'backproof[{kind}]'"
        )
    suite = Suite()
    with TemporaryDirectory() as scratch:
        (Path(scratch) / BACKEND).write_text(texts[BACKEND], encoding="utf-8")
        settings = Settings(backend=f"{Path(scratch) / BACKEND}:Mine", dtypes=DTYPES)
        report = Run(suite, select_cases(suite, ()), settings).execute()
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(text.encode())
    update_baseline(folder / BASELINE, report, suite.ids, settings.dtypes, suite.ids)
    return paths


def _template(name: str) -> str:
    return (files(__name__) / "templates" / name).read_text(encoding="utf-8")
