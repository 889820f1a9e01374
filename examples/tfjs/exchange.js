// Requests and responses as safetensors files. Typed arrays assume a little-endian machine.
"use strict";

const fs = require("node:fs");

/** The request's JSON, with `tensors`: a `{dtype, shape, bytes}` for each name. */
function readRequest(path) {
  const file = fs.readFileSync(path);
  const start = file.length < 8 ? Infinity : 8 + Number(file.readBigUInt64LE(0));
  if (start > file.length) throw new Error(`${path} is cut short, or is not safetensors`);
  const { __metadata__, ...entries } = JSON.parse(file.toString("utf8", 8, start));
  const request = { ...JSON.parse(__metadata__.backproof), tensors: {} };
  if (request.format !== 1) throw new Error(`${path} is not in format 1`);
  for (const [name, { dtype, shape, data_offsets }] of Object.entries(entries)) {
    const [begin, end] = data_offsets.map((offset) => start + offset);
    if (end > file.length) throw new Error(`${path} is cut short before the end of ${name}`);
    request.tensors[name] = { dtype, shape, bytes: file.subarray(begin, end) };
  }
  return request;
}

/** The elements of a float32, float64 or index tensor. */
function elements({ dtype, bytes }) {
  const aligned = new Uint8Array(bytes).buffer;
  if (dtype === "I64") return Int32Array.from(new BigInt64Array(aligned), Number);
  return dtype === "F64" ? new Float64Array(aligned) : new Float32Array(aligned);
}

/** `tensors` has a `{shape, values}` for each name, with a Float32Array of values. */
function writeResponse(path, response, tensors) {
  const header = { __metadata__: { backproof: JSON.stringify(response) } };
  const chunks = [];
  let offset = 0;
  for (const [name, { shape, values }] of Object.entries(tensors)) {
    header[name] = { dtype: "F32", shape, data_offsets: [offset, offset + values.byteLength] };
    chunks.push(Buffer.from(values.buffer, values.byteOffset, values.byteLength));
    offset += values.byteLength;
  }
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(json.length));
  fs.writeFileSync(path, Buffer.concat([length, json, ...chunks]));
}

module.exports = { readRequest, elements, writeResponse };
