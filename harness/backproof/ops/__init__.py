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

# The label has the shape of y.
LOSSES = {
    "mse": "mean((y - label)^2) over all elements",
    "sigmoid_cross_entropy": "mean(softplus(y) - label * y) over all elements",
    "softmax_cross_entropy": (
        "-sum(label * log(softmax(y))) over the last axis, then the mean over the others; "
        "each row of the label sums to 1"
    ),
}
