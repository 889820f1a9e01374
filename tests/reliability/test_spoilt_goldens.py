"""A spoilt golden is refused in a few words, or else it is a case that can be judged."""

from collections import Counter
from random import Random

import pytest
from reliability.damage import spoilt_bytes, spoilt_json
from reliability.resealing import reseal, take_apart

from backproof import BackproofError, load_backend
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.ops import OPS, OPTIMIZERS
from backproof.store.manifest import NAME
from backproof.store.seal import FORMAT, SIZE, seal_of
from backproof.store.suite import Suite

IDS = [
    "lstm/basic",
    "model/rnn-classic-single",
    "conv/1d-causal",
    "conv_transpose/1d-explicit-stride",
    "attention/lengths",
    "embedding/sparse-padding",
    "hsigmoid/short-paths",
    "weightless/reshape",
    "sharded/dense-empty-shard",
    "optimizer/lion-rescale-clip-value",
]


def load(folder, id, data):
    """The golden, or None if it is refused as it should be."""
    path = folder / f"{id}.h5"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    try:
        return Suite(folder).load(id)
    except BackproofError as error:
        assert str(error).startswith(str(path))
        assert len(str(error)) < len(str(path)) + 700
        return None


@pytest.mark.slow
@pytest.mark.parametrize("manifest", [True, False], ids=["manifest", "no manifest"])
def test_thousands_of_damaged_files_are_all_refused(suite, copy_goldens, manifest):
    folder, random = copy_goldens(*IDS), Random(manifest)
    if not manifest:
        (folder / NAME).unlink()
    for id in IDS:
        data = suite.path(id).read_bytes()
        for turn in range(120):
            assert not load(folder, id, spoilt_bytes(data, random, turn % 4 == 0 and SIZE))
        assert load(folder, id, data)


def test_a_damaged_manifest_lets_no_other_golden_in(suite, copy_goldens):
    id, random = IDS[0], Random(0)
    folder = copy_goldens(id)
    parts = take_apart(suite.path(id))
    (folder / f"{id}.h5").write_bytes(reseal(parts | {"scales": 1e9 * parts["scales"]}))
    listed = (folder / NAME).read_bytes()
    for _ in range(100):
        # An empty manifest is the same as none.
        (folder / NAME).write_bytes(spoilt_bytes(listed, random).strip() or listed)
        copy = Suite(folder)
        with pytest.raises(BackproofError):
            list(map(copy.load, copy.ids))


@pytest.mark.slow
def test_damage_from_before_the_sealing_does_not_upset_hdf5(suite, tmp_path):
    id, random = IDS[0], Random(0)
    body = suite.path(id).read_bytes()[SIZE:]
    bodies = (spoilt_bytes(body, random) for _ in range(250))
    read = Counter(bool(load(tmp_path, id, seal_of(bad, FORMAT) + bad)) for bad in bodies)
    assert read[False] > read[True] > 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("id", IDS)
def test_a_spoilt_description_is_refused_or_can_be_run(suite, tmp_path, id):
    parts, random, backend = take_apart(suite.path(id)), Random(id), load_backend("numpy")
    case = suite.load(id).case
    kinds = [OPS[node.op] for node in case.nodes] or [OPTIMIZERS[case.optimizer.kind]]
    keys = [*kinds[0].__struct_fields__, *case.__struct_fields__[:-1], "checked", "carry"]
    statuses = Counter()
    for turn in range(48):
        name = "spec" if turn % 4 else "contents"
        golden = load(tmp_path, id, reseal(parts | {name: spoilt_json(parts[name], random, keys)}))
        result = golden and judge(golden, replay(backend, golden.case, "float32"), "float32")
        assert not result or result.status in ("pass", "fail", "unsupported"), result.output
        statuses[result and result.status] += 1
    assert statuses[None] and statuses["pass"]
