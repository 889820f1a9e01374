"""The fully connected layers, from `keras.layers.Dense`."""

from collections.abc import Mapping

from backproof.ops.dense import Dense, WeightNormDense
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.activations import activation
from backproof_gen.keras_backend.framework import Forward, Named, keras, ops


def dense(op: Dense, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    layer = keras.layers.Dense(
        op.units,
        activation=activation(op.activation),
        use_bias=op.bias,
        kernel_initializer="zeros",
        dtype=dtype,
    )
    layer.build((None, shapes["kernel"][0]))

    def forward(inputs: Named, weights: Named, _: bool) -> Named:
        x = inputs["x"]
        values = [weights[variable.name] for variable in layer.trainable_variables]
        # Keras needs a batch axis.
        y = layer.stateless_call(values, [], x if x.ndim > 1 else ops.expand_dims(x, 0))[0]
        return {"y": y if x.ndim > 1 else y[0]}

    return forward


def weightnorm_dense(op: WeightNormDense, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    plain = dense(op, {"kernel": shapes["direction"]}, dtype)

    def forward(inputs: Named, weights: Named, train: bool) -> Named:
        direction = weights["direction"]
        kernel = weights["gain"] * direction / ops.sqrt(ops.sum(ops.square(direction), axis=0))
        return plain(inputs, {**weights, "kernel": kernel}, train)

    return forward
