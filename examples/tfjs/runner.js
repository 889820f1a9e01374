// A backproof runner on TensorFlow.js's own layers, losses and optimizers.
"use strict";

const { disagreements } = require("./compare");
const { readRequest, writeResponse } = require("./exchange");
const { whyUnsupported } = require("./limits");

const UNSUPPORTED = 77;

async function main(paths) {
  if (paths.length !== 2) {
    console.error("usage: node runner.js REQUEST RESPONSE");
    return 2;
  }
  const request = readRequest(paths[0]);
  const unsupported = whyUnsupported(request);
  if (unsupported) {
    // Written for `results:`, and printed for `cmd:`.
    writeResponse(paths[1], { request: request.request, unsupported }, {});
    console.error(unsupported);
    return UNSUPPORTED;
  }
  // Loaded only now, so that declining a case is quick.
  const { replay } = require("./replay");
  const tensors = await replay(request);
  writeResponse(paths[1], { request: request.request }, tensors);
  const wrong = disagreements(request, tensors);
  wrong.forEach((line) => console.error(line));
  return wrong.length ? 1 : 0;
}

main(process.argv.slice(2)).then((status) => (process.exitCode = status));
