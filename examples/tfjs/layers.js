// Each op as TensorFlow.js layers: `(options, adopt) => (inputs, training) => outputs`.
// `adopt(layer, x, names)` builds a layer on its first call and gives it the named weights.
"use strict";

const tf = require("@tensorflow/tfjs-core");
const { layers } = require("@tensorflow/tfjs-layers");

const activation = (name) => (name === "hard_sigmoid_fifth" ? "hardSigmoid" : name);
const range = (length) => Array.from({ length }, (_, index) => index);
const rowOf = (x, row) => tf.squeeze(tf.slice(x, row, 1), [0]);

function recurrent(create, states) {
  return (options, adopt) => {
    const both = options.direction === "bidirectional";
    const reverse = options.direction === "reverse";
    const suffixes = both ? ["", "_reverse"] : [""];
    const names = ["kernel", "recurrent_kernel", ...(options.biases ? ["bias"] : [])];
    const batchMajor = (x) => (options.time_major ? tf.transpose(x, [1, 0, 2]) : x);
    const scaled = (masks, row, rate) => tf.div(rowOf(masks, row), 1 - rate);
    let recurrentMasks;

    const stack = range(options.layers).map((index) => {
      const layer = create({
        units: options.units,
        useBias: options.biases > 0,
        activation: activation(options.activation),
        recurrentActivation: activation(options.gate_activation),
        recurrentInitializer: "zeros",
        recurrentDropout: options.recurrent_dropout,
        goBackwards: reverse,
        returnSequences: true,
        returnState: true,
      });
      const whole = both ? layers.bidirectional({ layer, mergeMode: "concat" }) : layer;
      // Set on the cells, since bidirectional copies its layer without this option.
      (both ? [whole.forwardLayer, whole.backwardLayer] : [layer]).forEach(({ cell }, k) => {
        const row = index * suffixes.length + k;
        cell.dropoutFunc = () => scaled(recurrentMasks, row, options.recurrent_dropout);
      });
      return whole;
    });

    return (inputs, training) => {
      let y = batchMajor(inputs.x);
      const [batch, time] = y.shape;
      const mask = inputs.lengths && tf.less(range(time), tf.expandDims(inputs.lengths, 1));
      const zeros = tf.zeros([options.layers * suffixes.length, batch, options.units]);
      const initial = states.map((state) => inputs[`${state}0`] ?? zeros);
      const final = states.map(() => []);
      recurrentMasks = inputs.recurrent_mask;

      stack.forEach((layer, index) => {
        if (index && training && options.dropout) {
          y = tf.mul(y, batchMajor(scaled(inputs.dropout_mask, index - 1, options.dropout)));
        }
        const weights = suffixes.flatMap((end) => names.map((name) => `${name}_l${index}${end}`));
        const rows = range(suffixes.length).map((row) => index * suffixes.length + row);
        const initialState = rows.flatMap((row) => initial.map((state) => rowOf(state, row)));
        let rest;
        [y, ...rest] = adopt(layer, y, weights).apply(y, { initialState, mask, training });
        rest.forEach((state, k) => final[k % states.length].push(state));

        // goBackwards leaves its outputs in processing order. The padding holds the state, which
        // in a reverse sweep is not yet an output.
        if (reverse) y = tf.reverse(y, 1);
        if (mask && (reverse || options.padded_output === "zeros")) {
          y = tf.mul(y, tf.expandDims(mask, 2));
        }
      });

      if (reverse && options.output_order === "processing") y = tf.reverse(y, 1);
      const last = final[0].slice(-suffixes.length);
      const outputs = { y: options.return_sequences ? batchMajor(y) : tf.concat(last, 1) };
      states.forEach((state, k) => (outputs[`${state}_n`] = tf.stack(final[k])));
      return outputs;
    };
  };
}

/** An op with a kernel, perhaps a bias, and an activation. */
function affine(create) {
  return (options, adopt) => {
    const shared = { useBias: options.bias, activation: activation(options.activation) };
    const layer = create(options, shared);
    const names = options.bias ? ["kernel", "bias"] : ["kernel"];
    const apply = (x) => adopt(layer, x, names).apply(x);
    // A layer needs a batch axis.
    return ({ x }) => ({ y: x.rank > 1 ? apply(x) : rowOf(apply(tf.expandDims(x)), 0) });
  };
}

function convolution(suffix) {
  return affine((options, shared) =>
    layers[`conv${options.kernel_size.length}d${suffix}`]({
      ...shared,
      filters: options.filters,
      kernelSize: options.kernel_size,
      strides: options.strides.length ? options.strides : 1,
      padding: options.padding,
      dataFormat: options.channels_first ? "channelsFirst" : "channelsLast",
    }),
  );
}

function embedding(options, adopt) {
  const layer = layers.embedding({ inputDim: options.rows, outputDim: options.units });
  return ({ indices }) => ({ y: adopt(layer, indices, ["table"]).apply(indices) });
}

function merge(create) {
  return () => {
    const layer = create({});
    return ({ x, other }) => ({ y: layer.apply([x, other]) });
  };
}

const OPS = {
  rnn: recurrent(layers.simpleRNN, ["h"]),
  lstm: recurrent(layers.lstm, ["h", "c"]),
  gru: recurrent(layers.gru, ["h"]),
  dense: affine(({ units }, shared) => layers.dense({ units, ...shared })),
  conv: convolution(""),
  conv_transpose: convolution("Transpose"),
  embedding,
  add: merge(layers.add),
  concat: merge(layers.concatenate),
  reshape: (options) => (inputs) => ({ y: tf.reshape(inputs.x, options.shape) }),
};

module.exports = { OPS };
