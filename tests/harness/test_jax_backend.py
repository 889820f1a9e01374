"""What the goldens do not check of the jax backend: its option, and JAX's global state."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.slow


def python(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_full_effort_conforms(check):
    done = check("jax", "model/lstm-classic-stacked", "--option", "effort=full")
    assert done.returncode == 0, done.stdout
    assert [result["status"] for result in done.report["results"]] == ["pass"]


def test_an_unknown_effort_is_refused(check):
    done = check("jax", "gru/basic", "--option", "effort=some")
    assert done.returncode == 2
    assert "effort must be quick or full" in done.stderr


def test_a_float64_run_leaves_x64_off_between_steps():
    python("""
        import backproof, jax
        from backproof.model.case import prepare
        from backproof.store.suite import Suite

        case = prepare(Suite().load("rnn/basic").case, "float64")
        for tensors in backproof.load_backend("jax").run(case, "float64"):
            assert {value.dtype.name for value in tensors.values()} == {"float64"}
            assert not jax.config.jax_enable_x64
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory mappings is Linux's")
def test_memory_mappings_do_not_pile_up():
    python("""
        import backproof, mmap
        from pathlib import Path
        from backproof.interface.replay import replay
        from backproof.store.suite import Suite

        def mappings_after(id, dtype):
            assert replay(backend, Suite().load(id).case, dtype).status is None
            return Path("/proc/self/maps").read_text().count("\\n")

        backend = backproof.load_backend("jax")
        # As late in a long run. Shared mappings are never merged with their neighbours.
        held = [mmap.mmap(-1, 1) for _ in range(20_000)]
        first = mappings_after("lstm/basic", "float32")
        for dtype in ("float64", "float16", "bfloat16"):
            for id in ("lstm/basic", "gru/basic", "rnn/basic"):
                last = mappings_after(id, dtype)
        assert last - first < 150, (first, last)  # Kept, these nine programs add over 600.
    """)


def test_a_mesh_is_unsupported_if_jax_has_started_with_one_device():
    python("""
        import backproof, jax, pytest
        from backproof.model.case import prepare
        from backproof.store.suite import Suite

        assert len(jax.devices("cpu")) == 1
        case = prepare(Suite().load("sharded/dense-rows").case, "float32")
        with pytest.raises(backproof.Unsupported, match="fewer host devices"):
            next(backproof.load_backend("jax").run(case, "float32"))
    """)
