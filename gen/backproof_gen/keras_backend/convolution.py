"""The convolutions, from Keras's Conv and ConvTranspose layers.

Both run with channels last: on the CPU, TensorFlow has no transposed convolution with channels
first, and Keras would compile each call of the other with XLA.
"""

from collections.abc import Callable, Mapping

from backproof.ops.convolution import Conv, ConvTranspose, RowConv, Window
from backproof.tensors.arrays import Shape
from backproof_gen.keras_backend.activations import activate, activation
from backproof_gen.keras_backend.framework import Forward, Named, Tensor, keras, ops


def conv(op: Conv, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    rank = len(op.kernel_size)
    padding = "same" if op.padding == "same" and op.padding_mode == "zeros" else "valid"
    # The layer refuses a stride with a dilation, though the function behind it takes them.
    layer = None
    if max(op.strides) == 1 or max(op.dilation) == 1:
        layer = getattr(keras.layers, f"Conv{rank}D")(
            op.filters,
            op.kernel_size,
            strides=op.strides,
            padding=padding,
            data_format="channels_last",
            dilation_rate=op.dilation,
            groups=op.groups,
            activation=activation(op.activation),
            use_bias=op.bias,
            kernel_initializer="zeros",
            dtype=dtype,
        )
        layer.build((None,) * (rank + 1) + (shapes["kernel"][-2] * op.groups,))

    def convolve(x: Tensor, weights: Named) -> Tensor:
        if padding == "valid":
            for axis, (before, after) in enumerate(op.pads(tuple(x.shape[1:-1])), 1):
                x = _pad(x, axis, before, after, op.padding_mode)
        if layer is not None:
            values = [weights[variable.name] for variable in layer.trainable_variables]
            return layer.stateless_call(values, [], x)[0]
        z = ops.conv(x, weights["kernel"], op.strides, padding, "channels_last", op.dilation)
        return activate(op.activation, z + weights["bias"] if op.bias else z)

    return _in_layout(op, convolve)


def conv_transpose(op: ConvTranspose, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    """Keras's layer has no groups, and no dilation on the CPU.

    So it is called once for each group, with zeros between the kernel's taps.
    """
    rank = len(op.kernel_size)
    layer = getattr(keras.layers, f"Conv{rank}DTranspose")(
        op.filters // op.groups,
        op.extents,
        strides=op.strides,
        padding="same" if op.padding == "same" else "valid",
        data_format="channels_last",
        use_bias=False,
        kernel_initializer="zeros",
        dtype=dtype,
    )
    layer.build((None,) * (rank + 1) + (shapes["kernel"][-1] // op.groups,))

    def convolve(x: Tensor, weights: Named) -> Tensor:
        kernel = weights["kernel"]
        for axis, dilation in enumerate(op.dilation):
            kernel = _dilate(kernel, axis, dilation)
        groups = zip(ops.split(kernel, op.groups, -1), ops.split(x, op.groups, -1), strict=True)
        z = ops.concatenate([layer.stateless_call([k], [], part)[0] for k, part in groups], -1)
        if op.padding != "same":
            sizes = tuple(x.shape[1:-1])
            kept = zip(op.crops(sizes), op.output_sizes(sizes), strict=True)
            for axis, ((before, _), size) in enumerate(kept, 1):
                z = _pad(z, axis, 0, max(before + size - z.shape[axis], 0))
                z = _cut(z, axis, before, before + size)
        return activate(op.activation, z + weights["bias"] if op.bias else z)

    return _in_layout(op, convolve)


def row_conv(op: RowConv, shapes: Mapping[str, Shape], dtype: str) -> Forward:
    layer = keras.layers.DepthwiseConv1D(
        op.context,
        data_format="channels_last",
        activation=activation(op.activation),
        use_bias=False,
        depthwise_initializer="zeros",
        dtype=dtype,
    )
    layer.build((None, None, shapes["kernel"][1]))

    def forward(inputs: Named, weights: Named, _: bool) -> Named:
        x = _pad(inputs["x"], 1, 0, op.context - 1)
        # On an empty batch, TensorFlow leaves the kernel's gradient unwritten. So a sample of
        # zeros stands in, and is cut off again.
        batch = x.shape[0]
        x = x if batch else _pad(x, 0, 0, 1)
        y = layer.stateless_call([ops.expand_dims(weights["kernel"], -1)], [], x)[0]
        return {"y": y if batch else y[:0]}

    return forward


def _in_layout(op: Window, convolve: Callable[[Tensor, Named], Tensor]) -> Forward:
    def forward(inputs: Named, weights: Named, _: bool) -> Named:
        if not op.channels_first:
            return {"y": convolve(inputs["x"], weights)}
        return {"y": ops.moveaxis(convolve(ops.moveaxis(inputs["x"], 1, -1), weights), -1, 1)}

    return forward


def _cut(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _pad(x: Tensor, axis: int, before: int, after: int, mode: str = "zeros") -> Tensor:
    n = x.shape[axis]
    if not before and not after:
        return x
    if mode == "circular":
        return ops.concatenate([_cut(x, axis, n - before, n), x, _cut(x, axis, 0, after)], axis)
    if mode == "replicate":
        first, last = _cut(x, axis, 0, 1), _cut(x, axis, n - 1, n)
        return ops.concatenate([first] * before + [x] + [last] * after, axis)
    widths = [(before, after) if number == axis else (0, 0) for number in range(x.ndim)]
    return ops.pad(x, widths, "reflect" if mode == "reflect" else "constant")


def _dilate(kernel: Tensor, axis: int, dilation: int) -> Tensor:
    if dilation == 1:
        return kernel
    first, *later = ops.split(kernel, kernel.shape[axis], axis)
    return ops.concatenate([first, *(_pad(tap, axis, dilation - 1, 0) for tap in later)], axis)
