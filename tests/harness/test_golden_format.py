"""A golden survives its file, and a file that is sealed but malformed is refused."""

import hashlib
import io
import json
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest

from backproof.model.case import map_arrays, spec_of
from backproof.model.golden import Golden
from backproof.store.codec import decode, encode
from backproof.store.hdf5 import Datasets, pack, unpack
from backproof.store.seal import FORMAT, SIZE, Unreadable, seal_of
from backproof_gen import case, optimizer, step

ID = "model/rnn-classic-single"
KERNEL = "initial:dense:weight:kernel"


@pytest.fixture(scope="module")
def data(suite):
    return suite.path(ID).read_bytes()


@pytest.fixture
def edited(data, tmp_path):
    """The golden's bytes after `change(file)`, with a seal that matches them."""

    def run(change):
        path = tmp_path / "edited.h5"
        path.write_bytes(data[SIZE:])
        with h5py.File(path, "r+") as file:
            change(file)
        return sealed(path.read_bytes())

    return run


def sealed(body):
    return seal_of(body, FORMAT) + body


def put(file, name, value):
    del file[name]
    file[name] = value


def edit_json(file, name, change):
    value = json.loads(file[name][()])
    change(value)
    put(file, name, np.array(json.dumps(value).encode()))


def assert_same(a, b):
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], strict=True)


def made_up(shape):
    """A golden with a scalar, indices, a tensor that changes shape and an unchecked step."""
    built = case(
        "mine/sparse",
        "Naïve text.",
        optimizer=optimizer("sgd"),
        initial={"p/weight/table": shape, "p/weight/scalar": ()},
        steps=[
            step({"p/rows/table": [0, 2]}, learning_rate=0.5),
            step({"p/rows/table": [1]}, learning_rate=0.25, checked=False),
            step({"p/rows/table": [2, 2]}, learning_rate=0.125),
        ],
    )
    random = np.random.default_rng(0)
    expected = {n: {k: random.random(v.shape) for k, v in built.weights.items()} for n in (0, 2)}
    scales = {n: {k: random.random() for k in built.weights} for n in (0, 2)}
    return Golden(built, expected, scales, ("float32", "bfloat16"), {"source": "a test"})


@pytest.mark.parametrize("shape", [(3, 2), (3, 100_000)], ids=["small", "too large to copy"])
def test_round_trip(shape):
    golden = made_up(shape)
    read = decode(encode(golden))
    assert spec_of(read.case) == spec_of(golden.case)
    assert_same(read.case.initial, golden.case.initial)
    for ours, theirs in zip(read.case.steps, golden.case.steps, strict=True):
        assert_same(ours.tensors, theirs.tensors)
    assert list(read.expected) == [0, 2]
    for number, tensors in golden.expected.items():
        assert_same(read.expected[number], tensors)
    assert read.scales == golden.scales
    assert (read.dtypes, read.provenance) == (golden.dtypes, golden.provenance)


def test_bytes_do_not_depend_on_the_process_that_built_the_case():
    golden = made_up((3, 2))
    assert encode(pickle.loads(pickle.dumps(golden))) == encode(golden)


def test_bytes_do_not_depend_on_the_time_or_the_library():
    body = pack({f"n{n}": np.arange(n + 1.0) for n in range(20)})
    assert hashlib.sha256(body).hexdigest().startswith("5e7e6e28d54f9ae2")


@pytest.mark.parametrize("id", [ID, "gru/infer-twice", "optimizer/adam-long"])
def test_a_stored_golden_encodes_to_its_own_datasets(suite, id):
    golden = suite.load(id)
    with h5py.File(suite.path(id)) as old, h5py.File(io.BytesIO(data := encode(golden))) as new:
        # The spec gains the defaults of options that are younger than the file.
        assert_same(*({k: file[k][()] for k in file if k != "spec"} for file in (old, new)))
    assert spec_of(decode(data).case) == spec_of(golden.case)


def test_expected_tensors_come_in_the_order_of_their_computation(data):
    golden = decode(data)
    backwards = {0: dict(reversed(golden.expected[0].items()))}
    names = list(decode(encode(replace(golden, expected=backwards))).expected[0])
    assert names.index("rnn/output/y") < names.index("loss") < names.index("rnn/dx/x")


def test_plain_h5py_and_hashlib_read_a_golden(suite, data):
    golden = suite.load(ID)
    with h5py.File(suite.path(ID)) as file:
        assert json.loads(file["spec"][()])["id"] == ID
        assert json.loads(file["contents"][()])["format"] == 2
        assert (file[KERNEL][()] == golden.case.initial["dense/weight/kernel"]).all()
        assert file["expected:loss"][0] == golden.expected[0]["loss"]
    assert f"sha256 {hashlib.sha256(data[512:]).hexdigest()}\n".encode() in data[:512]


def test_no_flipped_byte_or_truncation_goes_unnoticed(data):
    for at in [*range(30, SIZE), *range(SIZE, len(data), 61)]:
        for bad in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at]):
            with pytest.raises(Unreadable):
                decode(bad)


def test_an_edit_that_changes_nothing_is_accepted(edited):
    assert decode(edited(lambda file: put(file, KERNEL, file[KERNEL][()]))).case.id == ID


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("soft link", "is a link"),
        ("external link", "is a link"),
        ("group", "no readable dataset"),
        ("absent", "no readable dataset"),
        *(
            (kind, "not plain data stored in one piece")
            for kind in ("external", "virtual", "unwritten", "chunked", "big-endian", "string")
        ),
    ],
)
def test_data_that_is_not_plainly_in_the_file_is_refused(edited, tmp_path, kind, cause):
    def change(file):
        value, other = file[KERNEL][()], str(tmp_path / "other.h5")
        with h5py.File(other, "w") as elsewhere:
            elsewhere["kernel"] = value
        file.move(KERNEL, "moved")
        layout = h5py.VirtualLayout(value.shape, value.dtype)
        layout[...] = h5py.VirtualSource(other, "kernel", value.shape)
        raw = [(str(tmp_path / "raw"), 0, value.nbytes)]
        {
            "soft link": lambda: file.update({KERNEL: h5py.SoftLink("/moved")}),
            "external link": lambda: file.update({KERNEL: h5py.ExternalLink(other, "kernel")}),
            "group": lambda: file.create_group(KERNEL),
            "absent": lambda: None,
            "external": lambda: file.create_dataset(KERNEL, data=value, external=raw),
            "virtual": lambda: file.create_virtual_dataset(KERNEL, layout),
            "unwritten": lambda: file.create_dataset(KERNEL, (10**6, 10**6), value.dtype),
            "chunked": lambda: file.create_dataset(KERNEL, data=value, chunks=True),
            "big-endian": lambda: file.create_dataset(KERNEL, data=value.astype(">f4")),
            "string": lambda: file.create_dataset(KERNEL, data="of variable length"),
        }[kind]()

    with pytest.raises(Unreadable, match=cause):
        decode(edited(change))


def test_a_link_on_the_way_to_a_dataset_is_refused(edited):
    def change(file):
        file.move(KERNEL, "kernel")
        file["initial:dense:weight"] = h5py.SoftLink("/")
        names = json.loads(file["contents"][()])["initial"]
        names[names.index(KERNEL)] = "initial:dense:weight/kernel"
        edit_json(file, "contents", lambda contents: contents.update(initial=names))

    with pytest.raises(Unreadable, match="through a link"):
        decode(edited(change))


def test_a_shape_larger_than_the_file_is_refused():
    # The oldest HDF5 format has no checksums, so its numbers can be changed in place.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="earliest") as file:
        file["spec"] = np.zeros(777)
    body = buffer.getvalue()
    for old, new in ((777, 10**12), (8 * 777, 8 * 10**12)):
        assert old.to_bytes(8, "little") in body
        body = body.replace(old.to_bytes(8, "little"), new.to_bytes(8, "little"))
    # Recent HDF5 libraries notice it first.
    with pytest.raises(Unreadable, match=r"larger than the file|no readable dataset 'spec'"):
        decode(sealed(body))


def test_sealed_bytes_that_are_not_hdf5_are_refused():
    with pytest.raises(Unreadable, match="HDF5 cannot open it"):
        decode(sealed(b"plain text"))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (KERNEL, lambda old: old[:1], r"kernel has shape \[1, 1\], not \[2, 1\]"),
        (KERNEL, lambda old: np.array(b"text"), "holds text"),
        (KERNEL, lambda old: old * [[1], [np.inf]], "not finite"),
        ("expected:loss", lambda old: old * np.nan, "not finite"),
        ("expected:loss", lambda old: old.astype(np.int64), "computes no loss"),
        ("expected:loss", lambda old: old[:, None], "computes no loss"),
        ("expected:loss", lambda old: np.tile(old, 2), "does not fit the steps"),
        ("scales", lambda old: old + np.inf, "scales holds a value that is not finite"),
        ("scales", lambda old: -old, "scales"),
        ("scales", lambda old: old[1:], "scales"),
        ("spec", lambda old: np.array(old[:-5]), "invalid spec"),
    ],
)
def test_a_dataset_that_contradicts_the_case_is_refused(edited, name, change, cause):
    with pytest.raises(Unreadable, match=cause):
        decode(edited(lambda file: put(file, name, change(file[name][()]))))


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("spec", {"colour": "red"}, "invalid spec.*colour"),
        ("spec", {"id": "../up"}, "invalid spec.*an id is"),
        ("spec", {"loss": "hinge"}, "invalid spec.*hinge"),
        ("spec", {"nodes": [{"name": "a", "op": "desne"}]}, "invalid spec.*desne.*dense"),
        ("spec", {"steps": []}, "does not fit the steps"),
        ("contents", {"dtypes": []}, "dtypes must be among"),
        ("contents", {"dtypes": ["float8"]}, "dtypes must be among"),
        ("contents", {"given": []}, "invalid spec"),
    ],
)
def test_an_invalid_description_is_refused(edited, name, fields, cause):
    with pytest.raises(Unreadable, match=cause):
        decode(edited(lambda file: edit_json(file, name, lambda value: value.update(fields))))


def test_a_checked_step_needs_expected_tensors():
    golden = made_up((3, 2))
    with pytest.raises(Unreadable, match="step 2 must have expected tensors"):
        decode(encode(replace(golden, expected={0: golden.expected[0]})))


def test_every_dataset_reads_as_h5py_reads_it_and_only_text_is_opened(suite, monkeypatch):
    opened, slowly = [], Datasets._open
    monkeypatch.setattr(Datasets, "_open", lambda *pair: opened.append(pair[1]) or slowly(*pair))
    for path in map(suite.path, suite.ids[::7]):
        with unpack(path.read_bytes()) as datasets, h5py.File(path) as file:
            for name in file:
                np.testing.assert_array_equal(datasets[name], file[name][...], strict=True)
                if not file[name].size:  # It has no place in the file, so it is opened too.
                    assert opened.pop() == name
    assert {name for name in opened if not name.startswith("initial:")} == {"spec", "contents"}
    assert len(opened) < 2.1 * len(suite.ids[::7])  # A weight with no axes is opened too.


@pytest.mark.parametrize(
    ("tensor", "value"), [("bias", np.inf), ("bias", np.nan), ("query", -np.inf)]
)
def test_a_maskable_input_may_hold_minus_infinity_and_no_other_may(suite, tensor, value):
    golden = suite.load("attention/bias-minus-infinity")
    assert np.isneginf(golden.case.steps[0].tensors["attention/input/bias"][..., 0, :128]).all()
    spoilt = map_arrays(
        golden.case, lambda name, x: np.full_like(x, value) if name.endswith(tensor) else x
    )
    with pytest.raises(Unreadable, match=f"{tensor} holds a value that is not finite"):
        decode(encode(replace(golden, case=spoilt)))
