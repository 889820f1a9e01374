"""GPT-2's and Llama's blocks on a mesh, and each of their parts that ranks must add up, alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.sharded import BATCH, COLUMNS, GRID, ROWS, Splits

WIDTH, HIDDEN, VOCABULARY = 8, 12, 6
DATA, MODEL = {"data": 2}, {"model": 2}
TABLE, TOKENS, TARGET = "embedding/weight/table", "embedding/input/indices", "loss/input/target"
HEAD = {"head/weight/kernel": f"{TABLE}.T"}
TEXT: dict[str, Data] = {
    TOKENS: [[1, 4, 0, 4], [5, 2, 4, 3]],
    TARGET: [[4, 0, 4, 2], [2, 4, 3, 1]],
    "loss/upstream/y": Draw(low=1.5, high=3),
}
SAMPLES: Splits = {TOKENS: ("data", None), TARGET: ("data", None)}
SCALES = {"*/scale": Draw(low=0.5, high=1.25, kind="positive")}
MOMENTUM = optimizer("sgd", momentum=0.5, rate_placement="outside")


def cases() -> Iterator[Case]:
    yield from _gpt2()
    yield from _llama()
    yield from _parts()
    yield from _losses()


def _reading(op: str, name: str, ports: Mapping[str, str], **options: Any) -> NodeDraft:
    sources = {port: f"{source}/output/y" for port, source in ports.items()}
    return node(op, name, sources=sources, **options)


def _megatron(*columns: str) -> dict[str, Sequence[str | None]]:
    """Each branch opens with these column-parallel layers, and ends in a row-parallel one."""
    splits: dict[str, Sequence[str | None]] = {f"{k}/weight/kernel": COLUMNS for k in columns}
    return splits | {"out/weight/kernel": ROWS, "down/weight/kernel": ROWS}


def _gpt2() -> Iterator[Case]:
    nodes = [
        node("embedding", rows=VOCABULARY, units=WIDTH),
        node("layer_norm", "norm1"),
        # The gradient of the keys' bias would be zero by cancellation.
        *(_reading("dense", k, {"x": "norm1"}, units=WIDTH, bias=k != "k") for k in "qkv"),
        _reading(
            "attention", "attention", {"query": "q", "key": "k", "value": "v"}, heads=2, causal=True
        ),
        node("dense", "out", units=WIDTH),
        _reading("add", "add1", {"x": "embedding", "other": "out"}),
        node("layer_norm", "norm2"),
        node("dense", "up", units=HIDDEN, activation="gelu_tanh"),
        node("dense", "down", units=WIDTH),
        _reading("add", "add2", {"x": "add1", "other": "down"}),
        node("dense", "head", units=VOCABULARY, bias=False),
        node("cross_entropy", "loss"),
    ]
    weights = _megatron("q", "k", "v", "up") | {TABLE: ROWS}
    weights |= {f"{name}/weight/bias": ("model",) for name in ("q", "v", "up")}
    for name, about, mesh, splits in (
        ("data-parallel", "Each rank has one sample.", DATA, SAMPLES),
        ("tensor-parallel", "Heads, hidden units and the vocabulary are split.", MODEL, weights),
    ):
        yield case(
            f"sharded/gpt2-{name}",
            f"A block between a table and its tied head, trained for two steps. {about}",
            nodes=nodes,
            tied=HEAD,
            initial=SCALES,
            optimizer=MOMENTUM,
            mesh=mesh,
            placements=splits,
            steps=[step(TEXT, learning_rate=rate) for rate in (0.125, 0.0625)],
        )


def _llama() -> Iterator[Case]:
    def linear(name: str, source: str, units: int) -> NodeDraft:
        return _reading("dense", name, {"x": source}, units=units, bias=False)

    rotated = {"query": "rope_q", "key": "rope_k", "value": "v"}
    nodes = [
        node("add", "stream"),
        node("rms_norm", "norm1"),
        linear("q", "norm1", WIDTH),
        node("rope", "rope_q", heads=4),
        linear("k", "norm1", WIDTH // 2),
        node("rope", "rope_k", heads=2),
        linear("v", "norm1", WIDTH // 2),
        _reading("attention", "attention", rotated, heads=4, kv_heads=2, causal=True),
        linear("out", "attention", WIDTH),
        _reading("add", "add1", {"x": "stream", "other": "out"}),
        node("rms_norm", "norm2"),
        linear("gate", "norm2", HIDDEN),
        linear("up", "norm2", HIDDEN),
        _reading("glu", "glu", {"x": "gate", "other": "up"}),
        linear("down", "glu", WIDTH),
        _reading("add", "add2", {"x": "add1", "other": "down"}),
    ]
    stream, weights = ("stream/input/x", "stream/input/other"), _megatron(*"qkv", "gate", "up")
    given: dict[str, Data] = {**dict.fromkeys(stream, (2, 4, WIDTH)), "add2/upstream/y": Draw()}
    for name, about, mesh, split in (
        ("tensor-parallel", "Each rank has one head of keys and its two of queries.", MODEL, None),
        ("grid", "The batch is split as well as the heads and the hidden units.", GRID, BATCH),
        (
            "sequence-parallel",
            "The ranks that split the weights also split the positions, outside the two branches.",
            MODEL,
            (None, "model", None),
        ),
    ):
        yield case(
            f"sharded/llama-{name}",
            f"Both passes of a block. {about}",
            nodes=nodes,
            initial=SCALES,
            mesh=mesh,
            placements=weights | (dict.fromkeys(stream, split) if split else {}),
            steps=[step(given)],
        )


def _parts() -> Iterator[Case]:
    yield case(
        "sharded/layer-norm-sequence",
        "Each rank has half of the positions, and so a part of the replicated weights' gradients.",
        nodes=[node("layer_norm")],
        initial=SCALES,
        mesh=MODEL,
        placements={"layer_norm/input/x": (None, "model", None)},
        steps=[step({"layer_norm/input/x": (3, 4, 5), "layer_norm/upstream/y": Draw()})] * 2,
    )
    yield case(
        "sharded/layer-norm-features",
        "Each rank has half of each row, but the mean and the variance are those of the whole row.",
        nodes=[node("layer_norm")],
        initial=SCALES,
        mesh=MODEL,
        placements={"layer_norm/input/x": (None, "model")},
        steps=[step({"layer_norm/input/x": (3, 6), "layer_norm/upstream/y": Draw()})],
    )
    yield case(
        "sharded/tied-data-parallel",
        "Both uses of a table give each rank a part of its gradient.",
        nodes=[
            node("embedding", rows=VOCABULARY, units=5),
            node("dense", "head", units=VOCABULARY, bias=False),
        ],
        tied=HEAD,
        optimizer=MOMENTUM,
        mesh=DATA,
        placements={TOKENS: SAMPLES[TOKENS]},
        steps=[
            step({TOKENS: TEXT[TOKENS], "head/upstream/y": Draw()}, learning_rate=rate)
            for rate in (0.25, 0.125)
        ],
    )


def _losses() -> Iterator[Case]:
    padded = {TARGET: [[4, 0, 5, 2], [2, -100, -100, -100]]}
    rows: list[tuple[str, str, Sequence[str | None], Mapping[str, Any]]] = [
        ("batch", "One rank has four targets, and the other one.", ("data", None, None), padded),
        ("sequence", "Each rank has half of the positions.", (None, "data", None), {}),
        ("classes", "Each rank has half of each row of logits.", (None, None, "model"), padded),
    ]
    for name, about, split, targets in rows:
        given = {k: v for k, v in TEXT.items() if k != TOKENS} | dict(targets)
        yield case(
            f"sharded/cross-entropy-{name}",
            about,
            nodes=[node("cross_entropy", "loss", ignore_index=-100)],
            mesh=MODEL if "model" in split else DATA,
            placements={"loss/input/x": split, TARGET: split[:2]},
            steps=[step(given | {"loss/input/x": Draw((2, 4, VOCABULARY), high=3)})] * 2,
        )
