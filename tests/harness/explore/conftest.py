import json
from pathlib import Path

import pytest

from backproof.explore.search import Exploration
from backproof.results.run import Search
from backproof.runner.check import Settings

BACKENDS = Path(__file__).with_name("backends.py")


def named(backend):
    return f"{BACKENDS}:{backend}" if backend[0].isupper() else backend


@pytest.fixture
def search():
    """Search in this process."""

    def run(backend, *ops, cases=100, seed=0, where=(), dtypes=("float32",), options=None):
        asked = Search(seed=seed, cases=cases, ops=ops, dtypes=dtypes, where=where)
        settings = Settings(
            backend=named(backend), options=options or {}, in_process=True, diagnosis_seconds=1
        )
        return Exploration(asked, settings, None).execute()

    return run


@pytest.fixture
def explore(cli, tmp_path):
    """Run the command; the finished process also has the JSON report as `report`."""

    def run(backend, *arguments, to="report.json"):
        done = cli("explore", named(backend), *arguments, "--json", to)
        path = tmp_path / to
        done.report = json.loads(path.read_text()) if path.exists() else None
        return done

    return run
