"""Finding a backend, and refusing a malformed one."""

import os
import sys

import pytest

from backproof import BackproofError, load_backend

CASE = "model/dense-relu"
MINE = """
    import backproof
    from backproof.backends.numpy import NumpyBackend

    class Mine(NumpyBackend):
        def __init__(self, name="plain"):
            self.version = name
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def install(write, tmp_path):
    """Install a package with entry points in a folder, and return an environment that has it."""

    def run(*points, metadata=""):
        write("site/acme.py", MINE)
        write("site/acme-1.dist-info/METADATA", f"Name: acme\nVersion: 1\n{metadata}\n")
        lines = "\n".join(["[backproof.backends]", *points])
        write("site/acme-1.dist-info/entry_points.txt", lines)
        sys.path.append(str(tmp_path / "site"))
        return {**os.environ, "PYTHONPATH": str(tmp_path / "site")}

    return run


def test_by_entry_point(check, install):
    done = check("acme", CASE, "--option", "name=a=b", env=install("acme = acme:Mine"))
    assert done.returncode == 0, done.stderr
    assert (done.report["backend"], done.report["version"]) == ("acme", "a=b")


def test_by_module_in_the_working_directory(check, write):
    write("package/mine.py", MINE)
    # As for the installed command, Python itself does not look in the working directory.
    done = check("package.mine:Mine", CASE, env={**os.environ, "PYTHONSAFEPATH": "1"})
    assert (done.returncode, done.report["version"]) == (0, "plain")


def test_a_file_can_import_its_neighbours_and_be_named_like_its_framework(write):
    write("a folder/neighbour_of_numpy.py", "NAME = 'next door'")
    path = write("a folder/numpy.py", MINE + "    from neighbour_of_numpy import NAME\n")
    assert load_backend(f"{path}:Mine", name="file").version == "file"
    assert hasattr(sys.modules["numpy"], "ndarray")


def test_a_missing_framework_names_the_extra(cli, install):
    needs = "Requires-Dist: acme-kernels; extra == 'gpu'"
    env = install("acme = acme:Mine", "acme-gpu = acme_kernels:Gpu [gpu]", metadata=needs)
    with pytest.raises(BackproofError, match=r"acme_kernels.*pip install 'acme\[gpu\]'"):
        load_backend("acme-gpu")
    listed = dict(line.split(maxsplit=1) for line in cli("backends", env=env).stdout.splitlines())
    assert listed["numpy"] == listed["acme"] == "ready"
    assert listed["acme-gpu"].startswith("needs acme-kernels.")


def test_a_name_that_two_packages_register_is_refused(install):
    install("numpy = acme:Mine")
    with pytest.raises(BackproofError, match=r"acme:Mine or backproof\.backends\.numpy:"):
        load_backend("numpy")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nunpy", "Did you mean numpy"),
        ("zzz", "Registered: .*numpy"),
        ("mine.py", "as in mine.py:MyBackend"),
        ("absent.py:Mine", "there is no file absent.py"),
        ("absent_module:Mine", "needs the module absent_module"),
        ("backproof.backends.numpy:NumpyBacknd", "Did you mean NumpyBackend"),
    ],
)
def test_a_backend_that_is_not_there(name, message):
    with pytest.raises(BackproofError, match=message):
        load_backend(name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class B: pass", "must be a subclass of backproof.Backend"),
        ("B = OpBackend()", "must be a subclass of backproof.Backend"),
        ("class B(Backend): pass", "must define run"),
        ("class B(Backend): run = lambda self, case: ()", r"run must take \(self, case, dtype\)"),
        ("class B(OpBackend): scope = 'train'", "Did you mean training"),
        ("class B(OpBackend): scope = property(lambda self: 1 / 0)", "ZeroDivisionError"),
        ("class B(OpBackend): version = property(lambda self: 1 / 0)", "ZeroDivisionError"),
        ("class B(OpBackend): version = lambda self: '1'", "version must be a string"),
        ("class B(OpBackend): dtypes = 'float32'", "dtypes must be a collection"),
        ("class B(OpBackend): dtypes = iter(['float32'])", "dtypes must be a collection"),
        ("class B(OpBackend): dtypes = ['float23']", "Did you mean .*float32"),
        ("class B(OpBackend): ops = {'lsmt': Layer}", "Did you mean lstm"),
        ("class B(OpBackend): optimizers = {'adamw': Updater}", "Did you mean adam"),
        ("class B(OpBackend): __init__ = lambda self, device: None", "It takes: device"),
        ("class B(", "SyntaxError"),
        ("raise SystemExit(0)", r"SystemExit: 0 \(.*bad.py, line 2\)"),
    ],
)
def test_a_malformed_backend_is_refused(write, source, message):
    path = write("bad.py", f"from backproof import *\n{source}\n")
    with pytest.raises(BackproofError, match=message):
        load_backend(f"{path}:B")


def test_a_refusal_of_the_backends_own_type_leaves_the_worker(check, write):
    source = """
        import backproof

        class NoDevice(backproof.BackproofError):
            pass

        raise NoDevice("plug in the board")
    """
    done = check(f"{write('board.py', source)}:Board", CASE)
    assert (done.returncode, done.stderr) == (2, "error: plug in the board\n")
