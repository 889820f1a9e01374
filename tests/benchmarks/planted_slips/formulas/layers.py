"""The dense layers, the embedding and the activations."""

from torch.nn import functional

from backproof.backends.torch.activations import activation
from backproof.system.errors import Unsupported


def finish(s):
    """Add the bias to `s.product`, and activate."""
    s.act = activation(s.op.activation)
    s.z = s.product if s.bias is None else s.product + s.bias
    s.y = s.act(s.z)


def dense(s):
    s.product = s.x @ s.kernel
    finish(s)


def weightnorm_dense(s):
    s.norm = s.direction.square().sum(0).sqrt()
    s.kernel = s.gain * s.direction / s.norm
    dense(s)


def embedding(s):
    if s.op.padding_output != "stored":
        raise Unsupported("PyTorch's Embedding outputs the stored padding row")
    s.padding = (s.op.padding_index,)
    s.y = functional.embedding(s.indices, s.table, *s.padding, sparse=s.op.sparse)


def activate(s):
    op = s.op
    if op.slope_at_zero == "right":
        raise Unsupported("PyTorch's leaky ReLU has the left slope at 0")
    if op.function == "leaky_relu":
        s.y = functional.leaky_relu(s.x, op.negative_slope)
    elif op.function == "elu":
        s.y = functional.elu(s.x, op.alpha)
    else:
        s.y = activation(op.function)(s.x)


def softmax(s):
    s.y = s.x.log_softmax(s.op.axis) if s.op.log else s.x.softmax(s.op.axis)


def glu(s):
    s.halves = s.x.chunk(2, -1) if s.op.packed else (s.x, s.other)
    gate, other = s.halves[:: -1 if s.op.packed == "gate_last" else 1]
    s.y = activation(s.op.function)(gate) * other


LAYERS = {
    "dense": dense,
    "weightnorm_dense": weightnorm_dense,
    "embedding": embedding,
    "activation": activate,
    "softmax": softmax,
    "glu": glu,
}
