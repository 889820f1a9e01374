"""A backend's file or module imports what it would if Python ran it."""

import os
import sys

import pytest

CASE = "model/dense-relu"
MINE = """
    import kernels
    from backproof.backends.numpy import NumpyBackend

    class Mine(NumpyBackend):
        version = kernels.COPY
"""
POOL = """
    import multiprocessing
    import kernels
    from backproof.backends.numpy import NumpyBackend

    def copy():
        return kernels.COPY

    class Mine(NumpyBackend):
        def __init__(self, method, order):
            functions = (kernels.copy, copy)[:: int(order)]
            with multiprocessing.get_context(method).Pool(1) as pool:
                answers = [pool.apply_async(f).get(20) for f in functions]
            self.version = " ".join(answers)
"""


@pytest.fixture
def version(check, write, tmp_path):
    """What a backend reports, with one copy of its library installed and another in `project`."""
    for folder, copy in (("site", "installed"), ("project", "beside")):
        write(f"{folder}/kernels/__init__.py", f"COPY = {copy!r}\ndef copy(): return COPY\n")
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    # As for the installed command, Python itself does not look in the working directory.
    env = os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}

    def run(name, *flags, cwd="."):
        done = check(name, CASE, *flags, env=env, cwd=tmp_path / cwd)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.report["version"]

    return run


@pytest.mark.parametrize(
    ("name", "cwd"),
    [("project/mine.py:Mine", "."), ("mine:Mine", "project"), ("project/mine:Mine", ".")],
)
def test_the_library_beside_the_backend_wins_over_an_installed_copy(version, write, name, cwd):
    write("project/mine.py", MINE)
    assert version(name, cwd=cwd) == "beside"


def test_namesakes_of_installed_modules_displace_nothing(version, write):
    for name in ("acme", "other"):
        write(f"site/{name}/__init__.py", "REAL = True")
    write("project/other.py", "import other\nraise SystemExit('an adapter for another framework')")
    for name in ("colorsys", "safetensors", "numpy"):
        write(f"project/{name}.py", "raise SystemExit('a script')")
    more = """
    import subprocess, sys
    code = "import acme, other, colorsys, safetensors, numpy; assert acme.REAL and other.REAL"
    exec(code)
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}; {code}"], check=1)
    assert not __package__
    """
    write("project/acme.py", MINE + more)
    assert version("project/acme.py:Mine") == "beside"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="there is no forkserver")
@pytest.mark.parametrize(
    ("method", "file", "order"), [("spawn", "mine.v2.py", 1), ("forkserver", "code.py", -1)]
)
def test_a_child_process_can_import_the_file_and_gets_the_same_library(
    version, write, method, file, order
):
    write(f"project/{file}", POOL)
    options = ("--option", f"method={method}", "--option", f"order={order}")
    assert version(f"project/{file}:Mine", *options) == "beside beside"
