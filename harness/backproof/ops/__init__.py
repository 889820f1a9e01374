"""Every op, optimizer and loss that a case can name."""

from backproof.ops import (
    activations,
    attention,
    convolution,
    cross_entropy,
    custom_optimizer,
    dense,
    elementwise,
    function,
    matrix_optimizers,
    moe,
    normalization,
    optimizers,
    pointwise_losses,
    pool,
    recurrent,
    resize,
    rope,
    scan,
    views,
    vocabulary,
    weightless,
)
from backproof.ops.declaration import Op
from backproof.ops.losses import LOSSES as LOSSES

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
    "layer_norm": normalization.LayerNorm,
    "rms_norm": normalization.RMSNorm,
    "group_norm": normalization.GroupNorm,
    "batch_norm": normalization.BatchNorm,
    "pool": pool.Pool,
    "resize": resize.Resize,
    "activation": activations.Activate,
    "softmax": activations.Softmax,
    "glu": activations.GLU,
    "unary": elementwise.Unary,
    "binary": elementwise.Binary,
    "matmul": elementwise.Matmul,
    "reduce": elementwise.Reduce,
    "slice": views.Slice,
    "transpose": views.Transpose,
    "cross_entropy": cross_entropy.CrossEntropy,
    "linear_cross_entropy": cross_entropy.LinearCrossEntropy,
    "binary_cross_entropy": pointwise_losses.BinaryCrossEntropy,
    "kl_divergence": pointwise_losses.KLDivergence,
    "regression_loss": pointwise_losses.RegressionLoss,
    "rope": rope.Rope,
    "moe": moe.MoE,
    "selective_scan": scan.SelectiveScan,
    "gated_linear_attention": scan.GatedLinearAttention,
}

NODE_OPS: dict[str, type[Op]] = OPS | {"function": function.Function}
"""What a node can name: an op of the catalogue, or a user's own, which describes itself."""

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
    "muon": matrix_optimizers.Muon,
    "adafactor": matrix_optimizers.Adafactor,
}

RULES: dict[str, type[optimizers.Rule]] = OPTIMIZERS | {"custom": custom_optimizer.Custom}
"""What a case's optimizer can name: a rule of the catalogue, or a user's own."""
