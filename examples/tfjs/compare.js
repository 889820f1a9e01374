// Compare with the expected values of a request that was exported --with-expected.
"use strict";

const { elements } = require("./exchange");

/** A line for each tensor that is missing, misshapen or wrong. */
function disagreements(request, tensors) {
  const lines = [];
  for (const [name, { required, tolerance }] of Object.entries(request.expected ?? {})) {
    const actual = tensors[name];
    const expected = request.tensors[`expected/${name}`];
    if (!actual) {
      if (required) lines.push(`${name} is missing`);
    } else if (String(actual.shape) !== String(expected.shape)) {
      lines.push(`${name} has shape [${actual.shape}], expected [${expected.shape}]`);
    } else {
      const wanted = elements(expected);
      // Older requests have only the one tolerance for the whole tensor.
      const each = request.tensors[`tolerance/${name}`];
      const allowed = each ? elements(each) : wanted.map(() => tolerance);
      const at = wanted.findIndex((value, i) => !(Math.abs(actual.values[i] - value) <= allowed[i]));
      if (at >= 0) {
        const [got, value, limit] = [actual.values, wanted, allowed].map((array) => array[at]);
        lines.push(`${name}[${at}] is ${got}, expected ${value}, tolerance ${limit}`);
      }
    }
  }
  return lines;
}

module.exports = { disagreements };
