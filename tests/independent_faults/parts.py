"""The replaceable parts of the backend, as they are when it has no bug."""

import torch


def unchanged(value, *context):
    return value


def differentiated_as(value, surrogate):
    return value.detach() + (surrogate - surrogate.detach())


ACTIVATIONS = {
    "linear": unchanged,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "softsign": torch.nn.functional.softsign,
    "hard_sigmoid": torch.nn.functional.hardsigmoid,
    "hard_sigmoid_fifth": lambda z: (z / 5 + 0.5).clamp(0, 1),
}

CORRECT = {
    **ACTIVATIONS,
    # Layers. `options` is for optimizers too.
    "options": unchanged,
    "inputs": unchanged,
    "weights": unchanged,
    "output": unchanged,
    "upstream": unchanged,
    "gradients": lambda found, earlier: found,
    # Recurrent layers. `count` is the number of steps that the sweep has made.
    "matmul": torch.matmul,
    "times": lambda steps, reverse: range(steps)[:: -1 if reverse else 1],
    "is_real": lambda t, count, lengths, reverse: t < lengths,
    "step_weight": lambda weight, name, count: weight,
    "previous": lambda h, c, count: (h, c),
    "recurrent_product": lambda product, memory, options: product,
    "lstm_gates": lambda z: z.chunk(4, -1),
    "cell": lambda f, c, i, candidate: f * c + i * candidate,
    "gru_gates": lambda z, r: (z, r),
    "blend": lambda z, h, dropped_h, n: z * h + (1 - z) * n,
    # Optimizers.
    "count": unchanged,
    "decay_rate": lambda rate, first_rate: rate,
    "decay": lambda w, amount: w - amount * w,
    "late_decay": lambda w, amount: w,
    "clip": lambda g, limit: g.clamp(-limit, limit),
    "clip_direction": lambda direction, limit: direction,
    "guard": lambda wanted: 1e-6 * wanted,
    "corrections": lambda beta1, beta2, t: (1 - beta1**t, 1 - beta2**t),
    "stored_v": lambda v, c2: v,
    "adam_denominator": lambda u, epsilon: u.sqrt() + epsilon,
    "look_ahead": lambda g, momentum_term: g + momentum_term,
    "next_product": lambda product, mu, next_mu: product * next_mu,
    "adadelta_rate": unchanged,
    "pieces": lambda sparse: [sparse.dense()],
    # Convolutions.
    "same_total": lambda n, stride, extent: max((-(-n // stride) - 1) * stride + extent - n, 0),
    "before": lambda total: total // 2,
    # Attention. `size` is the number of features in one head.
    "scores": lambda products, size, heads: products / size**0.5,
    "is_past": lambda key, query: key <= query,
    "is_key": lambda key, lengths: key < lengths,
    "shares": lambda scores, seen: scores.masked_fill(~seen, -torch.inf).softmax(-1),
    # Embeddings. The weight of each look-up in its row's gradient.
    "look_up_weights": lambda indices: torch.ones(len(indices)),
}
