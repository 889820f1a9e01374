"""Writing a file or a golden loses nothing, wherever it stops."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from backproof.store.codec import encode
from backproof.store.manifest import NAME
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes, write_atomically

ID = "optimizer/sgd"


def test_replacing_keeps_the_mode_and_a_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_writing_to_standard_output_keeps_the_log_behind_it(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    code = (
        "from backproof.system.files import Path, write_atomically; print('before'); "
        "write_atomically(Path('/dev/stdout'), b'report\\n'); print('after')"
    )
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-c", code], stdout=stream, check=True)
    assert log.read_text().split() == ["earlier", "before", "report", "after"]


@pytest.mark.parametrize("name", ["file/below", "loop"])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(BackproofError, match=f"cannot write .*{name}: "):
        write_atomically(tmp_path / name, b"")


def test_reading_refuses_a_pipe_and_a_file_past_the_limit(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BackproofError, match="not a regular file"):
        read_bytes(tmp_path / "pipe", 4)
    (tmp_path / "file").write_bytes(b"12345")
    assert read_bytes(tmp_path / "file", 5) == b"12345"
    with pytest.raises(BackproofError, match="the limit is 4"):
        read_bytes(tmp_path / "file", 4)


@pytest.mark.parametrize("writes", range(3))
def test_an_interrupted_save_leaves_the_old_golden_or_the_new(copy_goldens, monkeypatch, writes):
    folder = copy_goldens(ID)
    old = Suite(folder).load(ID)
    turns = iter(range(writes))

    def fsync(descriptor):
        if next(turns, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(KeyboardInterrupt):
            Suite(folder).save(ID, encode(replace(old, dtypes=("float64",))))
    assert not list(folder.rglob("*.tmp"))
    for _ in ("as it was left", "tidied"):
        assert Suite(folder).load(ID).dtypes == (("float64",) if writes == 2 else old.dtypes)
        Suite(folder).tidy([ID], forget=())
    assert len((folder / NAME).read_text().splitlines()) == 1


def test_two_writers_keep_each_others_entries(suite, tmp_path):
    writers = {id: Suite(tmp_path) for id in (ID, "lstm/basic")}
    assert not any(writer.manifest for writer in writers.values())
    for id, writer in writers.items():
        writer.save(id, suite.path(id).read_bytes())
    assert Suite(tmp_path).manifest == {id: suite.manifest[id] for id in writers}


def test_tidying_removes_only_our_own_leftovers(copy_goldens, write):
    folder = copy_goldens(ID)
    ours = write("goldens/optimizer/.0123456789abcdef.tmp", "")
    theirs = [
        write("goldens/.notes-on-the-run.tmp", ""),
        write("goldens/deep/down/.0123456789abcdef.tmp", ""),
    ]
    Suite(folder).tidy((), forget=())
    assert not ours.exists()
    assert all(path.exists() for path in theirs)


def test_tidying_forgets_only_goldens_that_are_gone(copy_goldens):
    folder = copy_goldens(ID, "lstm/basic")
    (folder / "lstm/basic.h5").rename(folder / "lstm/not an id.h5")
    Suite(folder).tidy((), forget=[ID, "lstm/basic", "lstm/not an id"])
    assert list(Suite(folder).manifest) == [ID]
