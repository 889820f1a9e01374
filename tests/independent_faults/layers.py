"""Layers whose backward pass is autograd's."""

import torch
from torch.nn import functional

import backproof
from independent_faults.parts import differentiated_as

SWEEP_WEIGHTS = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")


class Autograd(backproof.Layer):
    def __init__(self, node, dtype, parts):
        super().__init__(node, dtype)
        self.parts, self.options, self.earlier = parts, parts.options(dict(node.options)), {}

    def forward(self, inputs, weights, training):
        given = {name: torch.tensor(value.copy()) for name, value in (inputs | weights).items()}
        self.leaves = {k: v.requires_grad_() for k, v in given.items() if v.is_floating_point()}
        self.outputs = self.compute(
            self.parts.inputs({name: given[name] for name in inputs}),
            self.parts.weights({name: given[name] for name in weights}),
            training,
        )
        self.outputs["y"] = self.parts.output(self.outputs["y"], given, self.options)
        return {name: value.detach().numpy() for name, value in self.outputs.items()}

    def backward(self, upstream):
        seeds = self.parts.upstream({k: torch.tensor(v.copy()) for k, v in upstream.items()})
        total = sum((value * seeds.get(name, 0)).sum() for name, value in self.outputs.items())
        found = torch.autograd.grad(total, self.leaves, materialize_grads=True)
        self.earlier = self.parts.gradients(dict(found), self.earlier)
        return {name: value.numpy() for name, value in self.earlier.items()}

    def activate(self, z, option="activation"):
        return getattr(self.parts, self.options[option])(z)


class Recurrent(Autograd):
    def compute(self, inputs, weights, training):
        o = self.options
        batch_major = (lambda a: a.transpose(0, 1)) if o["time_major"] else (lambda a: a)
        x = batch_major(inputs["x"])
        sides = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        finals = []
        for layer in range(o["layers"]):
            if layer and training and o["dropout"]:
                x = x * batch_major(inputs["dropout_mask"][layer - 1]) / (1 - o["dropout"])
            halves = []
            for side, reverse in enumerate(sides[o["direction"]]):
                suffix = f"_l{layer}" + "_reverse" * side
                own = {k.removesuffix(suffix): v for k, v in weights.items() if k.endswith(suffix)}
                y, *state = self.sweep(x, own, inputs, len(finals), reverse, training)
                halves.append(y)
                finals.append(state)
            x = torch.cat(halves, -1)
        h_n, c_n = map(torch.stack, zip(*finals, strict=True))
        if o["direction"] == "reverse" and o["output_order"] == "processing":
            x = x.flip(1)
        y = batch_major(x) if o["return_sequences"] else torch.cat([*h_n[-len(halves) :]], -1)
        return {"y": y, "h_n": h_n} | ({"c_n": c_n} if self.node.op == "lstm" else {})

    def sweep(self, x, own, inputs, row, reverse, training):
        o, parts = self.options, self.parts
        batch, steps, _ = x.shape
        latest = zeros = x.new_zeros(batch, o["units"])
        h, c = (inputs[name][row] if name in inputs else zeros for name in ("h0", "c0"))
        lengths = inputs.get("lengths", torch.full([batch], steps))[:, None]
        keep = 1
        if training and o["recurrent_dropout"]:
            keep = inputs["recurrent_mask"][row] / (1 - o["recurrent_dropout"])
        no_bias = x.new_zeros(own["kernel"].shape[1])
        own = {"bias": no_bias, "recurrent_bias": no_bias} | own
        cell, outputs, self.memory = getattr(self, self.node.op), [zeros] * steps, {}
        for count, t in enumerate(parts.times(steps, reverse)):
            old_h, old_c = parts.previous(h, c, count)
            w, u, b, d = (parts.step_weight(own[name], name, count) for name in SWEEP_WEIGHTS)
            new_h, new_c = cell(parts.matmul(x[:, t], w) + b, old_h, old_h * keep, old_c, u, d)
            real = parts.is_real(t, count, lengths, reverse)
            h, c = torch.where(real, new_h, h), torch.where(real, new_c, c)
            latest = torch.where(real, new_h, latest if o["padded_output"] == "repeat" else zeros)
            outputs[t] = latest
        return torch.stack(outputs, 1), h, c

    def product(self, p, u):
        return self.parts.recurrent_product(self.parts.matmul(p, u), self.memory, self.options)

    def gate(self, z):
        return self.activate(z, "gate_activation")

    def rnn(self, projected, h, p, c, u, d):
        return self.activate(projected + self.product(p, u) + d), c

    def lstm(self, projected, h, p, c, u, d):
        i, f, candidate, o = self.parts.lstm_gates(projected + self.product(p, u) + d)
        c = self.parts.cell(self.gate(f), c, self.gate(i), self.activate(candidate))
        return self.gate(o) * self.activate(c), c

    def gru(self, projected, h, p, c, u, d):
        cut = 2 * self.options["units"]
        gates = projected[:, :cut] + self.parts.matmul(p, u[:, :cut]) + d[:cut]
        z, r = self.parts.gru_gates(*self.gate(gates).chunk(2, -1))
        if self.options["reset_after"]:
            past = r * (self.product(p, u[:, cut:]) + d[cut:])
        else:
            past = self.parts.matmul(r * p, u[:, cut:]) + d[cut:]
        return self.parts.blend(z, h, p, self.activate(projected[:, cut:] + past)), c


class Convolution(Autograd):
    def compute(self, inputs, weights, training):
        o = self.options
        x = inputs["x"] if o["channels_first"] else inputs["x"].movedim(-1, 1)
        kernel = weights["kernel"].movedim((-1, -2), (0, 1))
        rank = len(o["kernel_size"])
        strides, dilation = (list(o[name]) or [1] * rank for name in ("strides", "dilation"))
        extents = [d * (k - 1) + 1 for d, k in zip(dilation, o["kernel_size"], strict=True)]
        axes = list(zip(x.shape[2:], strides, extents, strict=True))
        call = getattr(functional, f"{self.node.op}{rank}d")
        settings = {"stride": strides, "dilation": dilation, "groups": o["groups"]}
        if self.node.op == "conv":
            mode = o["padding_mode"].replace("zeros", "constant")
            y = call(pad(x, self.margins(axes), mode), kernel, **settings)
        else:
            cuts = [(-before, -after) for before, after in self.margins(axes)]
            y = pad(call(x, kernel, **settings), cuts)
        y = self.activate(y.movedim(1, -1) + weights.get("bias", 0))
        return {"y": y.movedim(-1, 1) if o["channels_first"] else y}

    def margins(self, axes):
        """What a convolution pads, or a transposed one cuts off, before and after each axis."""
        padding, sizes = self.options["padding"], self.options.get("output_size")
        for axis, (n, stride, extent) in enumerate(axes):
            if padding in ("same", "same_as_conv"):
                as_conv = self.node.op == "conv" or padding == "same_as_conv"
                total = self.parts.same_total(n, stride, extent) if as_conv else extent - stride
                before = self.parts.before(max(total, 0))
                yield before, total - before
            else:
                before, after = (0, 0) if padding == "valid" else padding[axis]
                yield before, (n - 1) * stride + extent - before - sizes[axis] if sizes else after


class Attention(Autograd):
    def compute(self, inputs, weights, training):
        parts, heads = self.parts, self.options["heads"]
        query, key, value = (
            inputs[name].unflatten(-1, (heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        scores = parts.scores(query @ key.mT, query.shape[-1], heads)
        queries, keys = map(torch.arange, scores.shape[-2:])
        seen = torch.ones_like(scores, dtype=torch.bool)
        if self.options["causal"]:
            seen &= parts.is_past(keys, queries[:, None])
        if "lengths" in inputs:
            seen &= parts.is_key(keys, inputs["lengths"].view(-1, 1, 1, 1))
        return {"y": (parts.shares(scores, seen) @ value).transpose(1, 2).flatten(2)}


class Embedding(Autograd):
    def compute(self, inputs, weights, training):
        o, indices = self.options, inputs["indices"].flatten()
        y = weights["table"][indices]
        y = differentiated_as(y, y * self.parts.look_up_weights(indices)[:, None])
        if o["padding_index"] is not None:
            frozen = y.detach() if o["padding_output"] == "stored" else 0
            y = torch.where(indices[:, None] == o["padding_index"], frozen, y)
        return {"y": y.reshape(*inputs["indices"].shape, -1)}


def pad(x, margins, mode="constant"):
    return functional.pad(x, [side for pair in [*margins][::-1] for side in pair], mode)
