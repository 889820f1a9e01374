"""Bugs that only show past a tile, a count or a long sum, and so only in the large cases."""

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.attention import Attention
from backproof.backends.numpy.dense import Dense, rows
from backproof.backends.numpy.vocabulary import Embedding
from backproof.faults.conditions import Kinds
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.ops import attention, convolution, dense, vocabulary
from backproof.tensors.arrays import Array, SparseRows, Tensors
from backproof.tensors.dtypes import HALF

TILE, FRAGMENT = 128, 16


class HalfProducts(Arithmetic):
    def matmul(self, a: Array, b: Array) -> Array:
        total = self.round(a[..., :FRAGMENT] @ b[..., :FRAGMENT, :])
        for at in range(FRAGMENT, a.shape[-1], FRAGMENT):
            total = self.round(total + a[..., at : at + FRAGMENT] @ b[..., at : at + FRAGMENT, :])
        return total


class HalfSums(Arithmetic):
    def sum(self, x: Array, axis: int = 0) -> Array:
        return self.load(np.take(np.add.accumulate(self.store(x), axis), -1, axis))


class HalfRows(Arithmetic):
    def add_rows(self, sparse: SparseRows) -> Array:
        total = np.zeros(sparse.shape, self.storage)
        np.add.at(total, sparse.rows, self.store(sparse.values))
        return self.load(total)


class TailDropped(Arithmetic):
    def matmul(self, a: Array, b: Array) -> Array:
        end = a.shape[-1] // TILE * TILE or None
        return super().matmul(a[..., :end], b[..., :end, :])


class RowsWrap(Dense):
    def product_back(self, dz: Array) -> Tensors:
        wrapped = np.arange(len(rows(dz))) % 2**15
        return super().product_back(rows(dz)[wrapped].reshape(dz.shape))


class LongContraction(Dense):
    def product_back(self, dz: Array) -> Tensors:
        dx = self.fp.matmul(dz[..., : 2**15], self.kernel.T[: 2**15])
        return super().product_back(dz) | {"x": dx}


class IndicesWrap(Embedding):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        return super().forward({"indices": inputs["indices"] % 2**16}, weights, training)


class NotRescaled(Attention):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        super().forward(inputs, weights, training)
        keys = self.p.shape[-1]
        so_far = np.maximum.accumulate(self.p, -1)
        at_tile_end = so_far[..., np.minimum(np.arange(keys) // TILE * TILE + TILE, keys) - 1]
        return {"y": self.join(self.fp.matmul(self.p * so_far[..., -1:] / at_tile_end, self.v))}


class LastTileUnmasked(Attention):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        y = super().forward(inputs, weights, training)["y"]
        keys = self.p.shape[-1]
        total = np.exp(self.q @ self.k.mT * self.scale).sum(-1, keepdims=True)
        share = total / (total + (-keys % TILE if keys > TILE else 0))
        return {"y": self.join(self.split(y) * share)}


class FirstTileOnly(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        self.k = self.k * (np.arange(self.k.shape[-2]) < TILE)[:, None]
        return super().backward(upstream)


PRODUCTS = (dense.Dense, convolution.Window, attention.Attention, attention.Biaffine)
BIASED: Kinds[dense.Dense | convolution.Window] = (dense.Dense, convolution.Window)

FAULTS = (
    Fault(
        id="product-summed-in-16-bits",
        explanation="A matrix product rounds its running sum to 16 bits after every 16 terms.",
        hint="Keep the accumulator in float32, and round once when the result is stored.",
        source="The 16-bit accumulation mode of NVIDIA's tensor cores",
        **injecting(HalfProducts, PRODUCTS),
        dtypes=HALF,
    ),
    Fault(
        id="bias-gradient-summed-in-16-bits",
        explanation="The bias's gradient is summed over the rows in 16 bits, where it stalls.",
        hint="Sum the rows in float32, or in blocks whose sums are added in float32.",
        **injecting(HalfSums, BIASED, lambda op: op.bias, backward=True),
        dtypes=HALF,
    ),
    Fault(
        id="embedding-gradient-summed-in-16-bits",
        explanation="The gradients of a row that is used many times are summed in 16 bits.",
        hint="Sum each row's gradients in float32. A 16-bit sum of like terms stops growing "
        "after 256 of them in bfloat16, and 2,048 in float16.",
        **injecting(HalfRows, vocabulary.Embedding, lambda op: not op.sparse, backward=True),
        dtypes=HALF,
    ),
    Fault(
        id="product-tail-dropped",
        explanation="A long matrix product leaves out its last terms, which fill no whole tile.",
        hint="Round the number of tiles up, and mask the loads of the last one.",
        **injecting(TailDropped, PRODUCTS),
    ),
    Fault(
        id="dense-rows-wrap-at-15-bits",
        explanation="In the backward pass, rows from 32,768 on read an earlier row's gradient.",
        hint="Hold row numbers and offsets in 32 bits or more.",
        source="https://github.com/pytorch/pytorch/issues/177116",
        **injecting(RowsWrap, dense.Dense, backward=True),
    ),
    Fault(
        id="dense-input-gradient-stops-at-15-bits",
        explanation="The input's gradient is summed over the first 32,768 units only.",
        hint="A vocabulary makes this product's contraction very long. Check how it is split.",
        source="https://github.com/pytorch/pytorch/issues/153957",
        **injecting(LongContraction, dense.Dense, backward=True),
    ),
    Fault(
        id="embedding-indices-wrap-at-16-bits",
        explanation="An index from 65,536 on picks an earlier row of the table.",
        hint="Hold token ids in 32 bits or more, wherever they are stored or sorted.",
        **injecting(IndicesWrap, vocabulary.Embedding),
    ),
    Fault(
        id="attention-tiles-not-rescaled",
        explanation="When a later tile of keys raises a row's maximum, the output that was "
        "summed so far is not scaled down.",
        hint="In an online softmax, multiply the output as well as the sum by exp(old - new).",
        **injecting(NotRescaled, attention.Attention),
    ),
    Fault(
        id="attention-last-tile-unmasked",
        explanation="The zeros that fill the last tile of keys enter the softmax as keys.",
        hint="Set the scores past the last key to minus infinity, also without a causal mask.",
        **injecting(LastTileUnmasked, attention.Attention, lambda op: not op.causal),
    ),
    Fault(
        id="attention-query-gradient-stops-at-first-tile",
        explanation="The query's gradient is summed over the first 128 keys only.",
        hint="Run the backward loop over every tile of keys that the query sees.",
        **injecting(FirstTileOnly, attention.Attention, backward=True),
    ),
)
