// Walks a case's graph and steps. A process serves one case, so no tensor is disposed.
"use strict";

const tf = require("@tensorflow/tfjs-core");
require("@tensorflow/tfjs-backend-cpu");
const { elements } = require("./exchange");
const { OPS } = require("./layers");
const { createUpdater } = require("./optimizers");

const LOSSES = {
  mse: tf.losses.meanSquaredError,
  sigmoid_cross_entropy: tf.losses.sigmoidCrossEntropy,
  softmax_cross_entropy: tf.losses.softmaxCrossEntropy,
};
const CONSTANT_INPUTS = ["lengths", "indices", "dropout_mask", "recurrent_mask"];

/** The entries whose names start with the prefix, without it. */
function under(tensors, prefix) {
  const entries = Object.entries(tensors).filter(([name]) => name.startsWith(prefix));
  return Object.fromEntries(entries.map(([name, value]) => [name.slice(prefix.length), value]));
}

class Model {
  /** Each `{node, name, variable}`; a layer's are added when it is first called. */
  weights = [];

  constructor(spec, initial) {
    this.spec = spec;
    this.calls = spec.nodes.map(({ name: node, op, options }) =>
      OPS[op](options, (layer, x, names) => {
        if (layer.built) return layer;
        layer.build(x.shape);
        layer.built = true;
        layer.setWeights(names.map((name) => initial[`${node}/weight/${name}`]));
        layer.trainableWeights.forEach((weight, k) => {
          this.weights.push({ node, name: names[k], variable: weight.read() });
        });
        return layer;
      }),
    );
    if (spec.nodes.length) return;
    for (const [id, tensor] of Object.entries(initial)) {
      const [node, role, name] = id.split("/");
      if (role === "weight") this.weights.push({ node, name, variable: tf.variable(tensor) });
    }
  }

  /** The outputs and the loss. `previous` has the outputs of the step before. */
  forward(step, given, previous) {
    const results = {};
    this.spec.nodes.forEach(({ name: node, sources }, k) => {
      const inputs = under(given, `${node}/input/`);
      for (const [name, source] of Object.entries(sources)) inputs[name] = results[source];
      if (step.carry) {
        inputs.h0 = previous[`${node}/output/h_n`];
        inputs.c0 = previous[`${node}/output/c_n`];
      }
      for (const [name, output] of Object.entries(this.calls[k](inputs, step.mode === "train"))) {
        results[`${node}/output/${name}`] = output;
      }
    });
    if (given.label) {
      const y = results[`${this.spec.nodes.at(-1).name}/output/y`];
      results.loss = LOSSES[this.spec.loss](given.label, y);
    }
    return results;
  }

  /** The gradients of loss + sum(upstream * output), or none if the step has no backward pass. */
  backward(step, given, previous) {
    const upstream = Object.keys(given).filter((id) => id.includes("/upstream/"));
    if (step.mode !== "train" || !(given.label || upstream.length)) return {};

    const inputs = { ...given };
    const variables = {};
    for (const [id, tensor] of Object.entries(given)) {
      const [node, role, name] = id.split("/");
      if (role !== "input" || CONSTANT_INPUTS.includes(name)) continue;
      variables[`${node}/dx/${name}`] = inputs[id] = tf.variable(tensor);
    }
    for (const { node, name, variable } of this.weights) {
      variables[`${node}/grad/${name}`] = variable;
    }

    const { grads } = tf.variableGrads(() => {
      const results = this.forward(step, inputs, previous);
      const terms = upstream.map((id) =>
        tf.sum(tf.mul(given[id], results[id.replace("/upstream/", "/output/")])),
      );
      return tf.addN(given.label ? [results.loss, ...terms] : terms);
    }, Object.values(variables));
    return Object.fromEntries(
      Object.entries(variables).map(([id, v]) => [id, grads[v.name] ?? tf.zerosLike(v)]),
    );
  }
}

/** The response's tensors. */
async function replay({ spec, tensors }) {
  const load = ([id, tensor]) => [id, tf.tensor(elements(tensor), tensor.shape)];
  const read = (prefix) => Object.fromEntries(Object.entries(under(tensors, prefix)).map(load));
  // Keeps the advice to install a native backend out of the reports.
  tf.enableProdMode();
  const initial = read("initial/");
  const model = new Model(spec, initial);
  const response = {};
  let previous, update;

  for (const [number, step] of spec.steps.entries()) {
    const given = read(`${number}/`);
    const outputs = model.forward(step, given, previous);
    const results = { ...outputs, ...model.backward(step, given, previous) };
    previous = outputs;
    if (step.learning_rate !== null) {
      const source = spec.nodes.length ? results : given;
      const gradients = model.weights.map(({ node, name }) => source[`${node}/grad/${name}`]);
      update ??= await createUpdater(spec.optimizer, model.weights, initial);
      Object.assign(results, await update(gradients, step.learning_rate));
    }
    if (!step.checked) continue;
    for (const [id, tensor] of Object.entries(results)) {
      response[`${number}/${id}`] = { shape: tensor.shape, values: tensor.dataSync().slice() };
    }
  }
  return response;
}

module.exports = { replay };
