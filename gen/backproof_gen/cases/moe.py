"""Mixtures of experts. Tokens are picked so that no rounding can change their experts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array
from backproof_gen import Draw
from backproof_gen.cases.equal_values import ZERO
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

CANDIDATES = 4096
MARGIN = 1 / 16
"""Between a token's last chosen logit and the next, as a share of its largest."""


@dataclass(frozen=True)
class Mixture(Specimen):
    idle: tuple[int, ...] = ()
    """Experts that get no token."""
    offset: float = 0.0
    """Added to all of a token's logits, through a first feature of 1."""
    seed: int = 0

    def router(self) -> Array:
        (features,), experts = self.sizes["features"], self.options["experts"]
        spread = Draw(high=2 * math.sqrt(3 / features), bits=8)
        return draw(spread, (features, experts), seed_of("router", features, experts))

    def tokens(self) -> Array:
        shape, top_k = self.shapes().inputs["x"], self.options.get("top_k", 2)
        x = draw(Draw(bits=8), (CANDIDATES, shape[-1]), seed_of("tokens", shape, self.seed))
        if self.offset:
            x[:, 0] = 1
        logits = x.astype(np.float64) @ self.router()
        ranked = -np.sort(-logits)
        clear = ranked[:, top_k - 1 : top_k] - ranked[:, top_k : top_k + 1]
        wanted = (clear > MARGIN * abs(logits).max(-1, keepdims=True)).all(-1)
        wanted &= ~np.isin(np.argsort(-logits)[:, :top_k], self.idle).any(-1)
        return np.reshape(x[wanted][: math.prod(shape[:-1])], shape)

    def tensors(self) -> dict[str, Data]:
        balance = Draw((), low=0.5, high=2)
        return super().tensors() | {X: self.tokens(), BALANCE: balance}

    def case(
        self,
        name: str,
        about: str,
        steps: Sequence[Mapping[str, Data]],
        rate: float | None = None,
        **more: Any,
    ) -> Case:
        """The router is always drawn, since equal weights would tie. Experts have unit gain."""
        inward = Draw(high=3 / math.sqrt(self.sizes["features"][0]))
        outward = Draw(high=math.sqrt(3 / self.options["units"]))
        kernels = {"*/down_kernel": outward, "*_kernel": inward}
        router = self.router()
        router[0] += self.offset
        initial = more.pop("initial", kernels) | {"moe/weight/router": router}
        return super().case(name, about, steps, rate, initial=initial, **more)

    def once(self, name: str, about: str, without: str = "") -> Case:
        return self.case(name, about, [{k: v for k, v in self.tensors().items() if k != without}])

    def twice(self, name: str, about: str, **second: Any) -> Case:
        """Two passes on new tokens, so that stale buffers show."""
        return self.case(name, about, [self.tensors(), replace(self, seed=1, **second).tensors()])


X, CHOICES = "moe/input/x", "moe/input/choices"
Y, BALANCE = "moe/upstream/y", "moe/upstream/balance_loss"
SMALL = Mixture("moe", {"...": (2, 5), "features": (6,)}, {"experts": 4, "units": 3})
ALIGNED = SMALL.but({"...": (19,), "features": (16,)}, units=16)


def cases() -> Iterator[Case]:
    yield from trials(SMALL, empty=False)
    about = "Only the experts' last kernels start at zero, so they get a gradient."
    yield SMALL.case("down-zero-weights", about, [SMALL.tensors()], initial={"*/down_kernel": ZERO})
    yield SMALL.twice("basic", "Two of four experts, with a gradient on both outputs.")
    yield ALIGNED.once("y-only", "Widths of 16, and no gradient on the balance loss.", BALANCE)
    yield SMALL.once("balance-only", "Only the balance loss has a gradient.", Y)
    yield SMALL.but(experts=5, top_k=3, renormalize=False, balance_over="tokens").twice(
        "top-3-plain-gates", "OLMoE's: gates are not renormalised, and the loads add up to 3."
    )
    yield SMALL.but(top_k=1, renormalize=False).once(
        "top-1", "The Switch Transformer's: the router learns through the one gate.", BALANCE
    )
    yield SMALL.but({"...": (4,), "features": (2,)}, experts=3, units=2, top_k=1).once(
        "top-1-renormalized", "The one gate is 1, so only the balance loss trains the router."
    )
    yield SMALL.but(experts=3, top_k=3).once("all-experts", "Every token goes to every expert.")
    yield SMALL.but(experts=6).twice(
        "idle-experts",
        "In the second pass the first, a middle and the last expert get no token.",
        idle=(0, 3, 5),
    )
    yield (
        replace(SMALL, idle=(0, 2))
        .but({"...": (67,)})
        .once("crowded-experts", "Two experts get all 67 tokens, and must drop none.")
    )
    yield SMALL.but({"...": (5,), "features": (67,)}, experts=3).once(
        "67-features", "Tokens fill any vector register and leave a tail."
    )
    yield SMALL.but({"...": (5,), "features": (3,)}, experts=3, units=67).once(
        "67-units", "So do the hidden layers."
    )
    yield SMALL.but({"...": (9,), "features": (4,)}, experts=67, units=2, top_k=8).once(
        "67-experts", "Eight of 67 experts, many of which get one token or none."
    )
    yield SMALL.but({"...": (), "features": (1,)}, units=1).twice(
        "size-1", "One token of one feature, without leading axes, and one hidden unit."
    )
    yield replace(SMALL, offset=128).once(
        "large-logits", "Logits near 128, whose exponentials overflow unless they are shifted."
    )
    few = SMALL.but({"...": (5,)})
    lists = ([[3, 0], [1, 3], [0, 1], [3, 1], [2, 3]], [[2, 0], [0, 3], [3, 2], [0, 2], [2, 0]])
    steps = [few.tensors() | {CHOICES: choices} for choices in lists]
    yield few.case("choices", "The experts are given, in no order.", steps)
    far = few.but({"...": (3,), "features": (3,)}, experts=3, units=2)
    x = 8 * far.tokens()
    worst = np.argsort(x.astype(np.float64) @ far.router())[:, :2]
    about = "The given experts are the least likely, so an epsilon in their gates' sum shows."
    yield far.case("unlikely-choices", about, [far.tensors() | {X: x, CHOICES: worst}])
