"""Fixtures that tests of both packages use."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from backproof.store.suite import Suite


def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no core waits for the other at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def suite():
    return Suite()


@pytest.fixture(scope="session")
def goldens(suite):
    """Every golden, smallest first, so that a search that stops early is quick."""
    ids = sorted(suite.ids, key=lambda id: suite.path(id).stat().st_size)
    return [suite.load(id) for id in ids]


@pytest.fixture
def cli(tmp_path):
    """Run the real command in `tmp_path`, and make sure that it never ends in a traceback."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "backproof", *map(str, arguments)]
        options = {"cwd": tmp_path, "timeout": 900, **options}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def check(cli, tmp_path):
    """Run `backproof check`; the finished process also has the JSON report as `report`."""

    def run(*arguments, **options):
        path = tmp_path / "report.json"
        path.unlink(missing_ok=True)
        done = cli("check", *arguments, "--json", path, **options)
        done.report = json.loads(path.read_text()) if path.exists() else None
        return done

    return run


@pytest.fixture
def write(tmp_path):
    """Write an indented block of text to a file in `tmp_path`."""

    def run(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return run


@pytest.fixture
def copy_goldens(suite, tmp_path):
    """Make a folder with a manifest that holds some of the project's goldens."""

    def run(*globs, to="goldens") -> Path:
        copy = Suite(tmp_path / to)
        shutil.rmtree(copy.folder, ignore_errors=True)
        for id in suite.select(globs):
            copy.save(id, suite.path(id).read_bytes())
        return copy.folder

    return run
