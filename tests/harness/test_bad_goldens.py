"""A bad golden or manifest gives no verdict, and a short message that names the cause."""

from dataclasses import replace

import msgspec
import pytest

from backproof.store.codec import decode, encode
from backproof.store.manifest import NAME
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError

ID = "optimizer/sgd"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 10047\n" % (b"0" * 64)


def with_unknown_loss(data):
    golden = decode(data)
    return encode(replace(golden, case=msgspec.structs.replace(golden.case, loss="hinge")))


DAMAGE = {
    "damaged": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "truncated": lambda data: data[:2000],
    "empty": lambda data: b"",
    "Git LFS pointer": lambda data: POINTER,
    "format version is 3": lambda data: data.replace(b"format 2\n", b"format 3\n", 1),
    "invalid spec": with_unknown_loss,
}


def assert_no_verdict(done, *words):
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert len(line) < 300
    for word in words:
        assert word in line


@pytest.fixture
def folder(copy_goldens):
    return copy_goldens(ID)


# The folder is named by a relative path, since `tmp_path` holds the words of the test's name.
@pytest.mark.parametrize("manifest", [True, False], ids=["manifest", "no manifest"])
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_golden(cli, folder, cause, manifest):
    path = folder / f"{ID}.h5"
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    if not manifest:
        (folder / NAME).unlink()
    assert_no_verdict(cli("check", "--goldens", "goldens"), f"{ID}.h5", cause)


def test_a_listed_golden_that_is_missing(cli, folder):
    (folder / f"{ID}.h5").unlink()
    assert_no_verdict(cli("check", "--goldens", "goldens"), f"{ID}.h5 is missing", NAME)


@pytest.mark.parametrize("line", [b"<<<<<<< \xff", b"0" * 64 + b"  ../outside.h5"])
def test_a_bad_manifest(cli, folder, line):
    (folder / NAME).write_bytes((folder / NAME).read_bytes() + line)
    assert_no_verdict(cli("check", "--goldens", "goldens"), f"{NAME}, line 2: damaged")


def test_converted_line_ends(folder):
    path = folder / f"{ID}.h5"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(BackproofError, match="line ends were converted"):
        Suite(folder).load(ID)


def test_an_intact_golden_that_is_not_the_listed_one(folder):
    other = replace(Suite(folder).load(ID), dtypes=("float64",))
    (folder / f"{ID}.h5").write_bytes(encode(other))
    with pytest.raises(BackproofError, match="SHA-256 is not the one in"):
        Suite(folder).load(ID)
    (folder / NAME).unlink()
    assert Suite(folder).load(ID).dtypes == ("float64",)


def test_a_renamed_golden(folder):
    (folder / f"{ID}.h5").rename(folder / "optimizer/other.h5")
    with pytest.raises(BackproofError, match=f"holds the case {ID}"):
        Suite(folder).load("optimizer/other")


def test_a_folder_without_goldens(tmp_path):
    with pytest.raises(BackproofError, match="holds no goldens"):
        Suite(tmp_path).select()
    with pytest.raises(BackproofError, match="there is no folder"):
        Suite(tmp_path / "absent").select()
