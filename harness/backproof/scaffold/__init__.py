"""The files that `backproof init` writes."""

import os
from importlib.resources import files
from pathlib import Path

from backproof.gate.update import update_baseline
from backproof.runner.check import Run, Settings
from backproof.scaffold.workflow import fill_workflow
from backproof.store.selection import select_cases
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import DTYPES

BACKEND = "my_backend.py"
BASELINE = "baseline.toml"
TEMPLATES = {
    BACKEND: "my_backend.py",
    "test_conformance.py": "conformance_test.txt",
    ".github/workflows/backproof.yml": "workflow.yml",
}


def write_scaffold(folder: Path) -> list[Path]:
    """Write a backend, its test, a workflow and the baseline that gates it; or else nothing."""
    paths = [folder / name for name in (*TEMPLATES, BASELINE)]
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise BackproofError(
            f"{', '.join(taken)} already exist{'s' * (len(taken) == 1)}, so nothing was written. "
            "Name another folder."
        )
    suite = Suite()
    settings = Settings(backend=f"{__name__}.templates.my_backend:Mine", dtypes=DTYPES)
    report = Run(suite, select_cases(suite, ()), settings).execute()
    for name, template in TEMPLATES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = (files(__name__) / "templates" / template).read_text(encoding="utf-8")
        with (folder / name).open("xb") as file:
            file.write((fill_workflow(text) if template == "workflow.yml" else text).encode())
    update_baseline(folder / BASELINE, report, suite.ids, settings.dtypes, suite.ids)
    return paths
