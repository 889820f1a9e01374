"""The backend in which the bugs are planted."""

from functools import partial
from types import SimpleNamespace

import backproof
from independent_faults.layers import Attention, Convolution, Embedding, Recurrent
from independent_faults.optimizers import Optimizer
from independent_faults.parts import CORRECT


class Planted(backproof.OpBackend):
    def __init__(self, **replaced):
        assert replaced.keys() <= CORRECT.keys()
        parts = SimpleNamespace(**CORRECT | replaced)
        self.ops = dict.fromkeys(["rnn", "lstm", "gru"], partial(Recurrent, parts=parts))
        self.ops |= dict.fromkeys(["conv", "conv_transpose"], partial(Convolution, parts=parts))
        self.ops["attention"] = partial(Attention, parts=parts)
        self.ops["embedding"] = partial(Embedding, parts=parts)
        kinds = ["sgd", "adam", "nadam", "lamb", "rmsprop", "adagrad", "adadelta"]
        self.optimizers = dict.fromkeys(kinds, partial(Optimizer, parts=parts))
