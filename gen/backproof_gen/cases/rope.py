"""Rotary position embeddings: each way to pair features, and to say where a token is."""

from collections.abc import Iterator
from typing import Any

from backproof import Case
from backproof.generate.filling import Data
from backproof.tensors.arrays import Shape
from backproof_gen import Draw
from backproof_gen.cases.passes import passes
from backproof_gen.cases.single import single
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

SPECIMEN = Specimen("rope", {"batch": (2,), "time": (3,), "features": (16,)}, {"heads": 2}, "rope")
PACKED = [[0, 1, 2, 0, 1], [7, 8, 9, 10, 3]]


def cases() -> Iterator[Case]:
    yield single(
        "rope/half-split",
        "Llama's pairs. The second call is longer, so a cached table must grow.",
        {"x": (2, 3, 32)},
        then={"x": (1, 7, 32)},
        heads=2,
    )
    about = "Neighbours form the pairs, as in GPT-J."
    yield _rope("interleaved", about, (2, 5, 48), heads=3, interleaved=True)
    about = "Half of each head is rotated, with the frequencies of that width."
    yield _rope("partial", about, (2, 7, 32), heads=2, rotary_dim=8)
    about = "Six neighbours of each head of 16 are rotated."
    yield _rope("interleaved-partial", about, (1, 7, 32), heads=2, rotary_dim=6, interleaved=True)
    yield _rope("base", "Llama 3's base, on a head of 64.", (1, 9, 64), base=500000.0)
    yield _rope("offset", "The tokens continue from a cache.", (2, 3, 32), heads=2, offset=11)
    yield single(
        "rope/positions",
        "Each sample has its own positions, which restart, and change with the second call.",
        {"x": (2, 5, 16), "positions": PACKED},
        then={"positions": PACKED[::-1]},
        heads=2,
    )
    about = "The offset is added to the given positions."
    yield _rope("positions-offset", about, (2, 5, 16), PACKED, offset=6, interleaved=True)
    about = "Odd positions past 256 and 2,048, which neither 16-bit type holds."
    yield _rope("far-positions", about, (1, 4, 32), [[257, 1001, 2049, 4099]], heads=2)
    about = "Positions either side of 2^15 and 2^16, and the last of a context of 2^17."
    far = [[32767, 32769, 65535, 65537, 131071]]
    yield _rope("long-context", about, (1, 5, 32), far, base=1000000.0)
    yield _rope(
        "tail", "67 pairs leave a vector tail, and 3 features pass.", (1, 3, 137), rotary_dim=134
    )
    about = "One pair, with one sample, with one token, and with none."
    inputs = [{"x": shape} for shape in ((1, 3, 2), (3, 1, 2), (2, 0, 2))]
    yield passes("rope/size-1-inputs", about, "rope", inputs, upstream=Draw(), offset=2)
    yield from trials(SPECIMEN)


def _rope(
    name: str, about: str, x: Shape, positions: list[list[int]] | None = None, **options: Any
) -> Case:
    inputs: dict[str, Data] = {"x": Draw(x, bits=8)}
    if positions:
        inputs["positions"] = positions
    return passes(f"rope/{name}", about, "rope", [inputs], upstream=Draw(bits=8), **options)
