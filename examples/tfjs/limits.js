// What TensorFlow.js cannot do, decided without loading it. Each check yields its reasons.
"use strict";

function* recurrent(options, given, spec) {
  const both = options.direction === "bidirectional";
  const started = given(/\/input\/h0$/) || spec.steps.some((step) => step.carry);
  if (options.reset_after) yield "gru has no resetAfter";
  if (options.biases === 2) yield "recurrent layers have one bias";
  if (options.padded_output === "repeat" && both && started && given(/\/input\/lengths$/)) {
    yield "a reverse sweep outputs its initial state in the padding";
  }
}

function* convolution(options) {
  if (options.groups > 1) yield "convolution layers have no groups";
  if (!["valid", "same"].includes(options.padding) || options.output_size) {
    yield "convolution layers have only valid and same padding";
  }
  if ((options.padding_mode ?? "zeros") !== "zeros") yield "convolution layers pad only with zeros";
  if (options.dilation.some((rate) => rate > 1)) yield "dilated convolutions have no gradient";
}

function* none() {}

const OPS = {
  rnn: recurrent,
  lstm: recurrent,
  gru: recurrent,
  conv: convolution,
  *conv_transpose(options) {
    yield* convolution(options);
    if (options.kernel_size.length !== 2) yield "only 2-D transposed convolutions can be trained";
    const skips = options.strides.some((stride, axis) => stride > options.kernel_size[axis]);
    if (skips && options.padding === "valid") {
      yield "conv2dTranspose gives at least `stride` outputs for each input";
    }
  },
  *embedding(options) {
    if (options.padding_index !== null) yield "embedding has no padding row";
    if (options.sparse) yield "there are no sparse gradients";
  },
  *dropout() {
    yield "the dropout layer takes no given mask";
  },
  dense: none,
  add: none,
  concat: none,
  reshape: none,
};

const OPTIMIZERS = {
  *sgd(options) {
    if (options.momentum && options.rate_placement === "inside") {
      yield "momentum keeps the learning rate outside the velocity";
    }
  },
  *adam(options) {
    if (options.amsgrad !== "off") yield "adam has no AMSGrad";
    if (options.lazy) yield "there are no sparse gradients";
    if (options.epsilon_placement !== "corrected") yield "adam adds epsilon to the corrected root";
  },
  *adamax(options, given) {
    if (options.epsilon_placement !== "denominator") yield "adamax has epsilon in the denominator";
    if (options.initial_step || given(/\/slot\//)) yield "adamax cannot load its state";
  },
  *rmsprop(options) {
    if (options.epsilon_placement !== "inside") yield "rmsprop has epsilon inside the root";
    if (options.momentum && options.rate_placement === "outside") {
      yield "rmsprop keeps the learning rate inside the velocity";
    }
  },
  *adagrad(options) {
    if (options.epsilon !== Math.fround(1e-7) || options.epsilon_placement !== "inside") {
      yield "adagrad's epsilon is fixed at 1e-7, inside the root";
    }
  },
  adadelta: none,
};

function* reasons({ dtype, spec, tensors }) {
  const given = (pattern) => Object.keys(tensors).some((name) => pattern.test(name));
  if (dtype !== "float32") yield "the only floating-point dtype is float32";
  if (Object.keys(spec.mesh).length) yield "there is no sharding";
  for (const { op, options } of spec.nodes) {
    if (!OPS[op]) yield "tf.layers has no such layer";
    else yield* OPS[op](options, given, spec);
    if ([options.activation, options.gate_activation].includes("hard_sigmoid")) {
      yield "hardSigmoid has the slope 1/5";
    }
  }
  if (!spec.optimizer) return;
  const { kind, options } = spec.optimizer;
  if (!OPTIMIZERS[kind]) yield "tf.train has no such optimizer";
  else yield* OPTIMIZERS[kind](options, given);
  if (given(/^\d+\/[^/]+\/rows\//)) yield "there are no sparse gradients";
  const { rescale, clip_value, clip_norm, l2, weight_decay } = options;
  if (rescale !== 1 || clip_value || clip_norm || l2 || weight_decay) {
    yield "optimizers do not rescale, clip or decay";
  }
}

/** The first reason why the request cannot be run, if there is one. */
function whyUnsupported(request) {
  return reasons(request).next().value;
}

module.exports = { whyUnsupported };
