// Each optimizer as one of tf.train, with its slots in the order of `getWeights`.
"use strict";

const tf = require("@tensorflow/tfjs-core");

const KINDS = {
  sgd: (o) =>
    o.momentum
      ? [tf.train.momentum(0, o.momentum, o.nesterov), ["velocity"]]
      : [tf.train.sgd(0), []],
  adam: (o) => [tf.train.adam(0, o.beta1, o.beta2, o.epsilon), ["m", "v"]],
  // Adamax can neither save nor load its slots.
  adamax: (o) => [tf.train.adamax(0, o.beta1, o.beta2, o.epsilon), []],
  rmsprop: (o) => [
    tf.train.rmsprop(0, o.rho, o.momentum, o.epsilon, o.centered),
    ["v", "velocity", ...(o.centered ? ["mean"] : [])],
  ],
  adagrad: (o) => [tf.train.adagrad(0, o.initial_accumulator), ["accumulator"]],
  adadelta: (o) => [tf.train.adadelta(0, o.rho, o.epsilon), ["v", "u"]],
};

/**
 * Returns `update(gradients, rate)`, which gives the new weights and slots by name.
 * `weights` is a list of `{node, name, variable}`, and the gradients come in its order.
 */
async function createUpdater({ kind, options }, weights, initial) {
  const [optimizer, slotNames] = KINDS[kind](options);
  const slots = slotNames.flatMap((slot) =>
    weights.map((w) => ({ ...w, slot, id: `${w.node}/slot/${w.name}.${slot}` })),
  );
  if (options.initial_step || slots.some(({ id }) => initial[id])) {
    const start = options.initial_accumulator ?? 0;
    await optimizer.setWeights([
      { name: "iter", tensor: tf.scalar(options.initial_step, "int32") },
      ...slots.map(({ id, variable }) => ({
        name: id,
        tensor: initial[id] ?? tf.fill(variable.shape, start),
      })),
    ]);
  }

  return async (gradients, rate) => {
    // Only SGD and momentum have a setter; the others read the field at each step.
    if (optimizer.setLearningRate) optimizer.setLearningRate(rate);
    else optimizer.learningRate = rate;
    optimizer.applyGradients(
      weights.map(({ variable }, k) => ({ name: variable.name, tensor: gradients[k] })),
    );

    const state = {};
    for (const { node, name, variable } of weights) state[`${node}/weight/${name}`] = variable;
    const [, ...saved] = slots.length ? await optimizer.getWeights() : [];
    slots.forEach(({ slot, id }, k) => {
      // RMSprop keeps a velocity even without momentum, when the case declares none.
      if (slot !== "velocity" || options.momentum) state[id] = saved[k].tensor;
    });
    return state;
  };
}

module.exports = { createUpdater };
