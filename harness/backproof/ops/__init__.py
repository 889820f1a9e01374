"""Every op, optimizer and loss that a case can name."""

from backproof.ops import (
    attention,
    convolution,
    dense,
    optimizers,
    recurrent,
    vocabulary,
    weightless,
)
from backproof.ops.declaration import Op
from backproof.ops.losses import LOSSES as LOSSES
from backproof.system.tables import gathered

OPS: dict[str, type[Op]] = {
    "rnn": recurrent.RNN,
    "lstm": recurrent.LSTM,
    "gru": recurrent.GRU,
    "dense": dense.Dense,
    "weightnorm_dense": dense.WeightNormDense,
    "conv": convolution.Conv,
    "conv_transpose": convolution.ConvTranspose,
    "row_conv": convolution.RowConv,
    "embedding": vocabulary.Embedding,
    "hsigmoid": vocabulary.HSigmoid,
    "attention": attention.Attention,
    "biaffine": attention.Biaffine,
    "dropout": weightless.Dropout,
    "positional_encoding": weightless.PositionalEncoding,
    "add": weightless.Add,
    "concat": weightless.Concat,
    "reshape": weightless.Reshape,
}

OPTIMIZERS: dict[str, type[optimizers.Rule]] = {
    "sgd": optimizers.SGD,
    "adam": optimizers.Adam,
    "adamax": optimizers.Adamax,
    "nadam": optimizers.Nadam,
    "lamb": optimizers.Lamb,
    "lion": optimizers.Lion,
    "rmsprop": optimizers.RMSprop,
    "adagrad": optimizers.Adagrad,
    "adadelta": optimizers.Adadelta,
}
OPS |= gathered(__file__, __package__, "TABLE")
OPTIMIZERS |= gathered(__file__, __package__, "RULE_TABLE")
