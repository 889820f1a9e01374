"""Each bug: the cases to sample from, and the parts that it replaces."""

import numpy as np
import torch

from independent_faults.parts import differentiated_as, unchanged

RNN, LSTM, GRU, CONV, TRANSPOSE = ["rnn"], ["lstm"], ["gru"], ["conv"], ["conv_transpose"]
STATE = ["lstm/state-*", "lstm/*dstate", "lstm/c0", "lstm/h0", "lstm/basic", "lstm/*-dy"]
CELL = ["lstm/*-cell", "lstm/saturated*", "lstm/state-*", "lstm/c0", "lstm/basic"]
GATES = ["gru/*gates*", "gru/basic", "gru/bias*"]
REVERSE = ["rnn/*reverse*", "rnn/bidirectional-lengths*", "rnn/lengths*", "rnn/basic"]
# TF32 and float16 have the same precision: only very small or large numbers tell them apart.
RANGES = ["rnn/*-upstream", "rnn/saturated*", "rnn/one-*", "rnn/lengths*", "rnn/basic"]
SGD = ["optimizer/sgd*", "optimizer/momentum*", "optimizer/nesterov*"]
ADAM = ["optimizer/adam-*", "optimizer/adamw*", "optimizer/amsgrad*"]
DECAY = ["optimizer/adamw*", "optimizer/[nrs]*-decay", "optimizer/momentum-decay"]
ROOTS = ["optimizer/rmsprop*", "optimizer/adagrad*"]
LATE = ["optimizer/adam-*-late", "optimizer/adam-resume", "optimizer/adam-*corrected"]
GUARD = ["optimizer/sgd-clip*", "optimizer/adam-clip*", "optimizer/[nr]*-clip-guard*"]
NADAM, LAMB, ADADELTA = ["optimizer/nadam*"], ["optimizer/lamb*"], ["optimizer/adadelta*"]
SPARSE = ["optimizer/sparse-adagrad", "optimizer/sparse-sgd", "optimizer/adagrad*"]
ATTENTION, EMBEDDING = ["attention"], ["embedding"]


def forcing(**values):
    return {"options": lambda options: options | values}


def moving(source, target):
    return {"options": lambda o: o | {source: 0.0, target: o[source] + o[target]}}


def without(*names):
    return lambda tensors: {k: v for k, v in tensors.items() if k not in names}


def each(prefix, change):
    return lambda tensors, *_: {
        k: change(v) if k.startswith(prefix) else v for k, v in tensors.items()
    }


def lstm_order(order):
    return {"lstm_gates": lambda z: [z.chunk(4, -1)[order.index(gate)] for gate in "ifco"]}


def cell_limit(limit):
    return {"cell": lambda f, c, i, candidate: (f * c + i * candidate).clamp(-limit, limit)}


def rounded_products(rounded):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.factors = rounded(a), rounded(b)
            return torch.matmul(*context.factors)

        @staticmethod
        def backward(context, dy):
            (a, b), dy = context.factors, rounded(dy)
            return dy @ b.T, a.flatten(0, -2).T @ dy.flatten(0, -2)

    return {"matmul": Product.apply}


def tf32(x, carry=0x1000):
    """Clear the last 13 bits. Adding half of their range first rounds to the nearest."""
    return ((x.contiguous().view(torch.int32) + carry) & ~0x1FFF).view(torch.float32)


def fast_tanh(approximation):
    """A hand-written backward pass takes the slope from the output, as 1 - y^2."""

    def tanh(z):
        y = approximation(z.detach()).clamp(-1, 1)
        return differentiated_as(y, (1 - y * y) * z)

    return {"tanh": tanh}


def accumulated_carry():
    total = {}

    def previous(h, c, count):
        nonlocal total
        total = sweep = total if count else {}

        def add(gradient):
            sweep["dh"] = sweep.get("dh", 0) + gradient
            return sweep["dh"]

        h = h.clone()
        if h.requires_grad:
            h.register_hook(add)
        return h, c

    return {"previous": previous}


def uncleared_scratch(product, memory, options):
    if not options["biases"]:
        product = memory["scratch"] = memory.get("scratch", 0) + product
    return product


def uncleared_gradients(found, earlier):
    is_weight = lambda name: "_l" in name  # noqa: E731
    return {k: v + earlier.get(k, 0) if is_weight(k) else v for k, v in found.items()}


def no_candidate_bias(bias):
    return torch.cat([*bias.chunk(3)[:2], 0 * bias.chunk(3)[2]])


def unit_bias(biased):
    def gates(z):
        return [part + (gate == biased) for gate, part in zip("ifco", z.chunk(4, -1), strict=True)]

    return {"lstm_gates": gates}


def carried_through(factor):
    """The cell state's gradient goes back a step times `factor(f, i)`."""

    def cell(f, c, i, candidate):
        kept = differentiated_as(f * c, f * c.detach() + factor(f, i).detach() * c)
        return kept + i * candidate

    return {"cell": cell}


def trained_when(counts):
    return {"step_weight": lambda w, name, count: w if counts(name, count) else w.detach()}


def same_rows(weigh):
    """`weigh` takes a matrix that says which pairs of look-ups are of the same row."""
    return {"look_up_weights": lambda indices: weigh(indices[:, None] == indices)}


def first_row_only(gradient):
    return torch.cat([gradient[:1], 0 * gradient[1:]])


def by_occurrence(sparse):
    for row, values in zip(sparse.rows, sparse.values, strict=True):
        piece = np.zeros(sparse.shape, values.dtype)
        piece[row] = values
        yield piece


def last_occurrence(sparse):
    whole = np.zeros(sparse.shape, sparse.values.dtype)
    whole[sparse.rows] = sparse.values
    return [whole]


def zero_samples(samples):
    def output(y, given, options):
        wrong = y.detach().clone()
        wrong[samples] = 0
        return differentiated_as(wrong, y)

    return {"output": output}


PADE_TANH = fast_tanh(lambda z: z * (27 + z * z) / (27 + 9 * z * z))
LARGER_HALF_FIRST = {"before": lambda total: total - total // 2}
NO_FINAL_DC = {"upstream": without("c_n")}
RATE_OF_ONE = {"adadelta_rate": lambda rate: 1}

CATALOGUED = {
    "rnn-dh-carry-accumulated": (RNN, accumulated_carry()),
    "rnn-weight-grads-not-cleared": (RNN, {"gradients": uncleared_gradients}),
    "bptt-truncated-to-one-step": (GRU, {"previous": lambda h, c, n: (h.detach(), c.detach())}),
    "lstm-upstream-grad-overwrites-carry": (
        LSTM,
        {"previous": lambda h, c, count: (h.detach() if count else h, c)},
    ),
    "lstm-final-cell-grad-dropped": (STATE, NO_FINAL_DC),
    "rnn-lengths-ignored": (RNN, {"inputs": without("lengths")}),
    "rnn-mask-not-reversed": (REVERSE, {"is_real": lambda t, count, lengths, _: count < lengths}),
    "gru-scratch-not-cleared-without-bias": (GRU, {"recurrent_product": uncleared_scratch}),
    "gru-reset-after-flag-dropped": (GRU, forcing(reset_after=False)),
    "gru-candidate-recurrent-bias-missing": (
        GRU,
        {"weights": each("recurrent_bias", no_candidate_bias)},
    ),
    "gru-previous-state-overwritten": (GRU, {"blend": lambda z, h, p, n: (1 + z) * (1 - z) * n}),
    "gru-dropout-mask-hits-carry": (
        ["gru/*dropout", "gru/basic"],
        {"blend": lambda z, h, p, n: z * p + (1 - z) * n},
    ),
    "lstm-gates-read-as-iofc": (LSTM, lstm_order("iofc")),
    "gru-gates-read-as-rzh": (GRU, {"gru_gates": lambda z, r: (r, z)}),
    "rnn-padded-output-repeated": (RNN, forcing(padded_output="repeat")),
    "hard-sigmoid-slope-one-fifth": (GATES, {"hard_sigmoid": lambda z: (z / 5 + 0.5).clamp(0, 1)}),
    "adamw-bias-correction-stored-in-v": (ADAM, {"stored_v": lambda v, c2: v / c2}),
    "adamw-decay-uses-initial-lr": (DECAY, {"decay_rate": lambda rate, first: first}),
    "adamw-decay-coupled-into-gradient": (DECAY, moving("weight_decay", "l2")),
    "adam-step-counter-saturates": (LATE, {"count": lambda t: min(t, 256)}),
    "adam-epsilon-on-corrected-root": (ADAM, forcing(epsilon_placement="corrected")),
    "nadam-mu-counted-twice": (NADAM, {"next_product": lambda p, mu, next_mu: p * mu * next_mu}),
    "adadelta-learning-rate-ignored": (ADADELTA, RATE_OF_ONE),
    "nesterov-momentum-term-sign": (SGD, {"look_ahead": lambda g, term: g - term}),
    "momentum-rate-outside-velocity": (SGD, forcing(rate_placement="outside")),
    "lamb-decay-inside-moments": (LAMB, moving("trust_decay", "l2")),
    "epsilon-outside-root": (ROOTS, forcing(epsilon_placement="outside")),
    "sparse-duplicate-rows-stepped-twice": (SPARSE, {"pieces": by_occurrence}),
    "clip-norm-guard-added": (GUARD, {"guard": lambda wanted: 1e-6}),
    "conv-same-padding-ignores-stride": (CONV, {"same_total": lambda n, s, extent: extent - 1}),
    "conv-transpose-first-sample-only": (TRANSPOSE, zero_samples(slice(1, None))),
    "conv-transpose-same-crop-shifted": (["conv_transpose/*same*"], LARGER_HALF_FIRST),
    "matmul-in-tf32": (RANGES, rounded_products(tf32)),
    "matmul-in-bfloat16": (GRU, rounded_products(lambda x: x.bfloat16().float())),
    "tanh-approximated": (RNN, PADE_TANH),
    "lstm-cell-state-clipped": (CELL, cell_limit(3)),
    "rnn-final-state-grad-dropped": (STATE, {"upstream": without("h_n")}),
    "lstm-cell-carry-skips-forget-gate": (LSTM, carried_through(lambda f, i: torch.ones_like(f))),
    "lstm-forget-bias-added": (LSTM, unit_bias("f")),
    "lstm-gates-read-as-ifoc": (LSTM, lstm_order("ifoc")),
    "gru-update-gate-inverted": (GRU, {"blend": lambda z, h, p, n: (1 - z) * h + z * n}),
    "adam-bias-correction-missing": (ADAM, {"corrections": lambda beta1, beta2, t: (1, 1)}),
    "adam-step-count-one-ahead": (ADAM, {"count": lambda t: t + 1}),
    "weight-decay-after-update": (
        DECAY,
        {"decay": unchanged, "late_decay": lambda w, a: w - a * w},
    ),
    "weight-decay-without-rate": (DECAY, {"decay_rate": lambda rate, first: 1}),
    "nesterov-flag-ignored": (SGD, forcing(nesterov=False)),
    "rmsprop-centered-flag-ignored": (ROOTS, forcing(centered=False)),
    "conv-kernel-flipped": (
        CONV,
        {"weights": each("kernel", lambda k: k.flip(*range(k.ndim - 2)))},
    ),
    "conv-same-pads-more-before": (CONV, LARGER_HALF_FIRST),
    "lstm-gates-read-as-icfo": (LSTM, lstm_order("icfo")),
    "rnn-weight-grads-overwritten": (RNN, trained_when(lambda name, count: count == 0)),
    "embedding-repeated-index-overwrites": (EMBEDDING, same_rows(lambda s: ~s.triu(1).any(1))),
    "attention-scores-not-scaled": (ATTENTION, {"scores": unchanged}),
    "attention-scaled-by-all-heads": (
        ATTENTION,
        {"scores": lambda p, d, heads: p / (d * heads) ** 0.5},
    ),
    "attention-causal-flag-ignored": (ATTENTION, forcing(causal=False)),
    "attention-lengths-ignored": (ATTENTION, {"inputs": without("lengths")}),
}

UNCATALOGUED = {
    "both-final-gradients-dropped": (STATE, {"upstream": without("h_n", "c_n")}),
    "cell-clipped-at-five": (CELL, cell_limit(5)),
    "truncated-to-two-steps": (
        RNN,
        {"previous": lambda h, c, count: (h if count % 2 else h.detach(), c)},
    ),
    "lengths-off-by-one": (RNN, {"is_real": lambda t, count, lengths, _: t <= lengths}),
    "lengths-ignored-in-reverse": (
        REVERSE,
        {"is_real": lambda t, count, lengths, reverse: (t < lengths) | reverse},
    ),
    "hard-sigmoid-slope-one-quarter": (
        GATES,
        {"hard_sigmoid": lambda z: (z / 4 + 0.5).clamp(0, 1)},
    ),
    "another-fast-tanh": (RNN, fast_tanh(lambda z: z * (15 + z * z) / (15 + 6 * z * z))),
    "products-with-nine-bits": (
        RNN,
        rounded_products(lambda x: (x * 32769) - ((x * 32769) - x)),  # Veltkamp's splitting
    ),
    "step-count-saturates-at-127": (LATE, {"count": lambda t: min(t, 127)}),
    "adam-epsilon-under-root": (ADAM, {"adam_denominator": lambda u, eps: (u + eps).sqrt()}),
    "clipping-after-moments": (
        ["optimizer/adam-*clip*", "optimizer/adam-l2"],
        {"clip": unchanged, "clip_direction": lambda d, c: d.clamp(-c, c) if c else d},
    ),
    "nadam-product-not-advanced": (NADAM, {"next_product": lambda p, mu, next_mu: p}),
    "duplicate-rows-overwritten": (SPARSE, {"pieces": last_occurrence}),
    "guard-ten-times-too-large": (GUARD, {"guard": lambda wanted: 1e-5}),
    "last-sample-left-out": (TRANSPOSE, zero_samples(-1)),
    "iofc-and-fast-tanh": (STATE, lstm_order("iofc") | PADE_TANH),
    "rate-ignored-and-epsilon-fixed": (ADADELTA, RATE_OF_ONE | forcing(epsilon=1e-8)),
    "final-gradient-of-first-sweep-only": (STATE, {"upstream": each("h_n", first_row_only)}),
    "cell-carry-through-input-gate": (LSTM, carried_through(lambda f, i: i)),
    "only-recurrent-kernel-gradient-overwritten": (
        RNN,
        trained_when(lambda name, count: count == 0 or name != "recurrent_kernel"),
    ),
    "weight-gradients-miss-first-step": (RNN, trained_when(lambda name, count: count > 0)),
    "unit-bias-on-input-gate": (LSTM, unit_bias("i")),
    "reset-gate-inverted": (GRU, {"gru_gates": lambda z, r: (z, 1 - r)}),
    "gates-read-as-fico": (LSTM, lstm_order("fico")),
    "only-first-moment-corrected": (ADAM, {"corrections": lambda b1, b2, t: (1 - b1**t, 1)}),
    "step-counted-twice": (ADAM, {"count": lambda t: 2 * t}),
    "decay-with-rate-twice": (DECAY, {"decay_rate": lambda rate, first: rate * rate}),
    "decay-before-and-after-update": (DECAY, {"late_decay": lambda w, a: w - a * w}),
    "kernel-flipped-on-last-axis": (CONV, {"weights": each("kernel", lambda k: k.flip(-3))}),
    "kernel-gradient-flipped": (
        CONV,
        {"gradients": each("kernel", lambda k: k.flip(*range(k.ndim - 2)))},
    ),
    "first-look-up-wins": (EMBEDDING, same_rows(lambda s: ~s.tril(-1).any(1))),
    "repeated-look-ups-averaged": (EMBEDDING, same_rows(lambda s: 1 / s.sum(1))),
    "scores-divided-by-head-size": (ATTENTION, {"scores": lambda p, d, heads: p / d}),
    "scale-missing-in-backward": (
        ATTENTION,
        {"scores": lambda p, d, heads: differentiated_as(p / d**0.5, p)},
    ),
    "causal-mask-one-ahead": (ATTENTION, {"is_past": lambda key, query: key <= query + 1}),
    "first-padded-key-seen": (ATTENTION, {"is_key": lambda key, lengths: key <= lengths}),
    "mask-after-softmax": (ATTENTION, {"shares": lambda scores, seen: scores.softmax(-1) * seen}),
}
