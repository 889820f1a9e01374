"""Each optimizer's rule. It reads the slots from `s.old`, and sets `s.update` and the new slots."""

from math import prod, sqrt

import torch


def average(old, new, decay):
    return decay * old + (1 - decay) * new


def root(s, v):
    epsilon = s.rule.epsilon
    return (v + epsilon).sqrt() if s.rule.epsilon_placement == "inside" else v.sqrt() + epsilon


def rms(x):
    return x.square().mean().sqrt()


def moments(s):
    s.m, s.v = average(s.old.m, s.g, s.rule.beta1), average(s.old.v, s.g**2, s.rule.beta2)
    s.c1, s.c2 = 1 - s.rule.beta1**s.t, 1 - s.rule.beta2**s.t


def sgd(s):
    rule = s.rule
    if not rule.momentum:
        s.update = s.lr * s.g
        return
    s.push, s.rate = (-s.lr * s.g, -1) if rule.rate_placement == "inside" else (s.g, s.lr)
    s.velocity = rule.momentum * s.old.velocity + s.push
    s.ahead = s.push + rule.momentum * s.velocity
    s.update = s.rate * (s.ahead if rule.nesterov else s.velocity)


def adam(s):
    rule = s.rule
    moments(s)
    s.u = s.v / s.c2
    if rule.amsgrad != "off":
        s.candidate = s.v if rule.amsgrad == "raw" else s.u
        s.v_max = torch.maximum(s.old.v_max, s.candidate)
        s.u = s.v_max / s.c2 if rule.amsgrad == "raw" else s.v_max
    epsilon = rule.epsilon / (1 if rule.epsilon_placement == "corrected" else sqrt(s.c2))
    s.update = s.lr * (s.m / s.c1) / (s.u.sqrt() + epsilon)


def adamax(s):
    rule = s.rule
    epsilon = {"denominator": 0, "gradient": 0, "decayed": 0, rule.epsilon_placement: rule.epsilon}
    s.m, s.size = average(s.old.m, s.g, rule.beta1), s.g.abs()
    s.u = torch.maximum(rule.beta2 * s.old.u + epsilon["decayed"], s.size + epsilon["gradient"])
    s.update = s.lr * s.m / ((1 - rule.beta1**s.t) * (s.u + epsilon["denominator"]))


def nadam(s):
    rule = s.rule

    def mu(t):
        decay = rule.momentum_decay
        return rule.beta1 * (1 - 0.5 * 0.96 ** (decay * t)) if decay else rule.beta1

    moments(s)
    s.mu, s.mu_next = mu(s.t), mu(s.t + 1)
    s.product = prod(map(mu, range(1, s.t + 1)))
    n = s.mu_next * s.m / (1 - s.product * s.mu_next) + (1 - s.mu) * s.g / (1 - s.product)
    s.update = s.lr * n / ((s.v / s.c2).sqrt() + rule.epsilon)


def rmsprop(s):
    rule = s.rule
    s.v = average(s.old.v, s.g**2, rule.rho)
    if rule.centered:
        s.mean = average(s.old.mean, s.g, rule.rho)
        s.center = s.mean
    u = s.g / root(s, s.v - s.center**2 if rule.centered else s.v)
    inner, outer = (s.lr, 1) if rule.rate_placement == "inside" else (1, s.lr)
    s.velocity = inner * u + (rule.momentum * s.old.velocity if rule.momentum else 0)
    s.update = outer * s.velocity


def adagrad(s):
    s.accumulator = s.old.accumulator + s.g**2
    s.update = s.lr * s.g / root(s, s.accumulator)


def adadelta(s):
    rule = s.rule
    s.v = average(s.old.v, s.g**2, rule.rho)
    s.d = s.g * (s.old.u + rule.epsilon).sqrt() / (s.v + rule.epsilon).sqrt()
    s.u = average(s.old.u, s.d**2, rule.rho)
    s.update = s.lr * s.d


def lamb(s):
    moments(s)
    s.adam = (s.m / s.c1) / ((s.v / s.c2).sqrt() + s.rule.epsilon)
    u = s.adam + s.rule.trust_decay * s.decayed
    s.w_norm, s.u_norm = s.decayed.norm(), u.norm()
    s.ratio = s.w_norm / s.u_norm if s.w_norm and s.u_norm else 1
    s.update = s.lr * u * s.ratio


def lion(s):
    s.m = average(s.old.m, s.g, s.rule.beta2)
    s.update = s.lr * average(s.old.m, s.g, s.rule.beta1).sign()


def muon(s):
    rule, mu = s.rule, s.rule.momentum
    g = s.g if rule.momentum_form == "sum" else (1 - mu) * s.g
    s.m = mu * s.old.m + g
    now, then = (1 - mu**t if rule.momentum_form == "corrected" else 1 for t in (s.t, s.t + 1))
    u = mu * s.m / then + g / now if rule.nesterov else s.m / now
    floor = rule.epsilon_placement == "floor"
    x = u / (u.norm().clamp(min=rule.epsilon) if floor else u.norm() + rule.epsilon)
    for _ in range(rule.ns_steps):
        s.gram = x @ x.T
        s.gram_squared = s.gram @ s.gram
        x = rule.ns_a * x + (rule.ns_b * s.gram + rule.ns_c * s.gram_squared) @ x
    rows, columns = (max(n, 1) for n in x.shape)
    scales = {
        "rms": 0.2 * sqrt(max(rows, columns)),
        "tall": sqrt(max(1, rows / columns)),
        "wide": sqrt(max(1, columns / rows)),
        "none": 1,
    }
    s.update = s.lr * scales[rule.shape_scale] * x


def adafactor(s):
    rule, floor = s.rule, s.rule.epsilon * (s.rule.epsilon_placement == "floor")
    beta, squares = 1 - s.t**-rule.decay_exponent, s.g**2 + (rule.epsilon - floor)
    if axes := rule.factored(tuple(s.g.shape)):
        i, j = axes
        s.row = average(s.old.row, squares.mean(j), beta)
        s.column = average(s.old.column, squares.mean(i), beta)
        row = s.row.unsqueeze(j)
        s.row_mean = row.mean(i, keepdim=True)
        v = row / s.row_mean.clamp(min=floor) * s.column.unsqueeze(i)
    else:
        s.v = v = average(s.old.v, squares, beta)
    s.u = s.g / v.sqrt().clamp(min=floor)
    s.size = rms(s.u)
    rate = min(s.lr, s.t**-0.5) if rule.relative_step else s.lr
    if rule.weight_scale != "off":
        w = s.decayed if rule.weight_scale == "decayed" else s.w
        rate = rate * rms(w).clamp(min=rule.min_scale)
    s.update = rate * s.u / (s.size / rule.clip_threshold).clamp(min=1)


RULES = {
    rule.__name__: rule
    for rule in (sgd, adam, adamax, nadam, rmsprop, adagrad, adadelta, lamb, lion, muon, adafactor)
}
