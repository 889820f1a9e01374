"""Small language models, trained for several steps: GPT-2, Llama and a mixture of experts.

Each comes with AdamW, and again with no optimizer, for a backend that has none.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.models import ADAM, RATES

BATCH, TIME, WIDTH, VOCABULARY = 2, 5, 16, 11
ADAMW = optimizer("adam", weight_decay=0.3125, **ADAM)
TRAINERS = {
    "": (ADAMW, "trained with AdamW for four steps", 4),
    "-gradients": (None, "with its loss and gradients only", 1),
}
TOKENS = Draw((BATCH, TIME), high=VOCABULARY, kind="integer")
SCALES = {"*/weight/scale": Draw(low=0.5, high=1.5, kind="positive")}


def cases() -> Iterator[Case]:
    yield from _trained(
        "gpt2",
        "A GPT-2 block with learned positions, a fused projection and a tied head",
        _gpt2(),
        {"positions/input/indices": np.tile(np.arange(TIME), (BATCH, 1))},
        tied={"head/weight/kernel": "tokens/weight/table.T"},
    )
    yield from _trained(
        "llama",
        "A Llama block with RMS norms, rotary positions, grouped heads and SwiGLU",
        _llama(_swiglu()),
        {},
    )
    # A scale of its own shows a backend that adds the two losses with the wrong weights.
    yield from _trained(
        "mixture-of-experts",
        "A Llama block whose feed-forward layer is two of four experts, with a balance loss",
        _llama([node("moe", "mlp", experts=4, units=4, top_k=2)]),
        {"mlp/upstream/balance_loss": np.array(0.375)},
    )


def _trained(
    name: str, about: str, nodes: Sequence[NodeDraft], given: dict[str, Data], **more: Any
) -> Iterator[Case]:
    batch = {"tokens/input/indices": TOKENS, "loss/input/target": TOKENS, **given}
    batch["loss/upstream/y"] = np.array(1.0)
    for suffix, (rule, how, count) in TRAINERS.items():
        steps = [
            step(batch, learning_rate=rate / 4 if rule else None, checked=number in (0, count - 1))
            for number, rate in enumerate(RATES[:count])
        ]
        yield case(
            f"model/{name}{suffix}",
            f"{about}, {how}.",
            nodes=nodes,
            initial={"*/weight/table": Draw(high=0.75), **SCALES},
            optimizer=rule,
            steps=steps,
            **more,
        )


def _reading(*names: str, ports: Sequence[str] = ("x", "other")) -> dict[str, str]:
    return {port: f"{name}/output/y" for port, name in zip(ports, names, strict=False)}


def _attention(**options: Any) -> NodeDraft:
    ports = ("query", "key", "value")
    return node("attention", heads=2, causal=True, sources=_reading(*ports, ports=ports), **options)


def _gpt2() -> list[NodeDraft]:
    return [
        node("embedding", "tokens", rows=VOCABULARY, units=WIDTH),
        node("embedding", "positions", rows=TIME + 1, units=WIDTH),
        node("add", "embedded", sources=_reading("tokens", "positions")),
        node("layer_norm", "attention_norm"),
        node("dense", "qkv", units=3 * WIDTH),
        *(
            node("slice", name, start=i * WIDTH, stop=(i + 1) * WIDTH, sources=_reading("qkv"))
            for i, name in enumerate(("query", "key", "value"))
        ),
        _attention(),
        node("dense", "projection", units=WIDTH),
        node("add", "attended", sources=_reading("projection", "embedded")),
        node("layer_norm", "mlp_norm"),
        node("dense", "up", units=12),
        node("activation", "gelu", function="gelu_tanh"),
        node("dense", "down", units=WIDTH),
        node("add", "mixed", sources=_reading("down", "attended")),
        node("layer_norm", "final_norm"),
        node("dense", "head", units=VOCABULARY, bias=False),
        node("cross_entropy", "loss"),
    ]


def _linear(name: str, units: int, source: str) -> NodeDraft:
    return node("dense", name, units=units, bias=False, sources=_reading(source))


def _swiglu() -> list[NodeDraft]:
    return [
        _linear("gate", 12, "mlp_norm"),
        _linear("up", 12, "mlp_norm"),
        node("glu", sources=_reading("gate", "up")),
        _linear("mlp", WIDTH, "glu"),
    ]


def _llama(feed_forward: list[NodeDraft]) -> list[NodeDraft]:
    """The feed-forward nodes read `mlp_norm`, and the last of them is `mlp`."""
    return [
        node("embedding", "tokens", rows=VOCABULARY, units=WIDTH),
        node("rms_norm", "attention_norm"),
        _linear("query_projection", WIDTH, "attention_norm"),
        node("rope", "query", heads=2, base=100.0),
        _linear("key_projection", WIDTH // 2, "attention_norm"),
        node("rope", "key", base=100.0),
        _linear("value", WIDTH // 2, "attention_norm"),
        _attention(kv_heads=1),
        _linear("projection", WIDTH, "attention"),
        node("add", "attended", sources=_reading("projection", "tokens")),
        node("rms_norm", "mlp_norm"),
        *feed_forward,
        node("add", "mixed", sources=_reading("mlp", "attended")),
        node("rms_norm", "final_norm"),
        _linear("head", VOCABULARY, "final_norm"),
        node("cross_entropy", "loss"),
    ]
