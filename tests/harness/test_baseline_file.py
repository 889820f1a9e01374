"""Reading a baseline: the forms that people save, and the mistakes that they make."""

import codecs

import pytest

from backproof import BackproofError
from backproof.gate.baseline import read_baseline

TEXT = """\
# Known gaps, à revoir.
scope = "forward"

[[expect]]  # first
cases = ["lstm/*reverse*", "gru"]
dtypes = "float16"
status = "unsupported"
reason = '''No reverse.
[[expect]] in a string # is no entry
'''

  [[ expect ]]
cases = "rnn/basic"
status = ["fail", "crash"]
reason = "flaky"
strict = false
"""


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.rstrip().encode(),
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, data):
    (tmp_path / "b.toml").write_bytes(data)
    baseline = read_baseline(tmp_path / "b.toml")
    (first, first_block), (second, second_block) = baseline.entries
    assert (baseline.scope, first_block.line, second_block.line) == ("forward", 4, 12)
    assert (first.cases, first.dtypes) == (("lstm/*reverse*", "gru"), ("float16",))
    assert (second.cases, second.status, second.strict) == (
        ("rnn/basic",),
        ("fail", "crash"),
        False,
    )


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ('"forward"', '"forwards"', 2, "training, forward, placement"),
        ("scope =", "scopes =", 2, "Did you mean scope"),
        ('"float16"', '"half"', 6, "unknown value 'half'"),
        ('"unsupported"', '"pass"', 7, "fail, unsupported"),
        ('"unsupported"', "unsupported", 7, "not valid TOML"),
        ('"rnn/basic"', "[]", 13, "cases"),
        ('reason = "flaky"', "", 12, "needs `reason`"),
        ("strict = false", 'strict = "no"', 16, "bool"),
        ("strict = false", "strikt = false", 16, "Did you mean strict"),
        ("[[ expect ]]", "[[expected]]", 12, "Did you mean expect"),
        ("[[ expect ]]", "", 13, "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, right, wrong, line, cause):
    (tmp_path / "b.toml").write_text(TEXT.replace(right, wrong))
    with pytest.raises(BackproofError, match=f"b.toml, line {line}: .*{cause}"):
        read_baseline(tmp_path / "b.toml")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.encode("latin-1"), "line 1: not UTF-8"),
        (b"format = 3\nnew = 1", "has format 3"),
        (b"edition = 0", "line 1: edition: .* from 1 up"),
        (b'[[expect]]\nstatus = "fail"\nreason = ""', "line 1: .* `cases` or `ops_other_than`"),
        (b'[[expect]]\nops_other_than = []\nstatus = "fail"\nreason = ""', "goes only with"),
        (b"failures = 1", r"line 1: in \[failures"),
        (b'[failures]\n"a/b half" = {step = 0, errors = {}}', "line 2: .* not a case and a dtype"),
        (
            b'[failures]\n"a/b float32" = {step = 0, errors = {x = [nan, 1]}}',
            "line 2: .* from 1 up",
        ),
        (b'[failures]\n"a/b float32" = {step = 0, errors = {}, size = 2}', "the keys are step"),
        (b'\n[expect]\ncases = "*"', r"line 2: each entry must start with \[\[expect"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
    ],
)
def test_other_bad_files_are_refused(tmp_path, data, cause):
    (tmp_path / "b.toml").write_bytes(data)
    with pytest.raises(BackproofError, match=cause):
        read_baseline(tmp_path / "b.toml")


def test_the_command_refuses_a_missing_baseline(cli):
    done = cli("check", "numpy", "lstm/basic", "--baseline", "typo.toml")
    assert (done.returncode, "no baseline typo.toml" in done.stderr) == (2, True)
