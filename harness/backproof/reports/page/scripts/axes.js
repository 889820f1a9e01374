// One axis of a tensor, cut into `count` blocks: where its indices lie, and what they are called.

const LEFT_MARGIN = 62;

const blockLength = (axis, count) => Math.ceil(axis.size / count);
const blockOf = (axis, count, index) => Math.floor(index / blockLength(axis, count));

function blockName(axis, count, block) {
  const first = block * blockLength(axis, count);
  const last = Math.min(first + blockLength(axis, count), axis.size) - 1;
  const gateOf = (index) => axis.gates[Math.floor((index * axis.gates.length) / axis.size)];
  const gates = axis.gates.length > 1 ? [...new Set([first, last].map(gateOf))] : [];
  const name = `${axis.name} = ${first === last ? first : `${first}–${last}`}`;
  return gates.length ? `${name} (gate ${gates.join(", ")})` : name;
}

// Ticks at the first index of some blocks, and at the last index of all: [pixels, text].
function ticksOf(axis, count, cell, room) {
  const strides = [1, 2, 4, 8, 16, 32, 64, 128];
  const stride = strides.find((blocks) => blocks * cell >= room) ?? count;
  const ticks = [];
  for (let block = 0; block < count - 1; block += stride) {
    if (!block || (count - 1 - block) * cell >= room) {
      ticks.push([(block + 0.5) * cell, String(block * blockLength(axis, count))]);
    }
  }
  return [...ticks, [(count - 0.5) * cell, String(count > 1 ? axis.size - 1 : 0)]];
}

// The ticks and the name of an axis that runs across, under the height `y`.
function axisAcross(axis, count, cell, y) {
  const room = 12 + 7 * String(axis.size).length;
  const ticks = ticksOf(axis, count, cell, room).map(([at, text]) => [
    line("tick", LEFT_MARGIN + at, y, LEFT_MARGIN + at, y + 4),
    label(LEFT_MARGIN + at, y + 15, "middle", text),
  ]);
  const gates = axis.gates.length > 1 ? ` (${[...axis.gates].join(", ")})` : "";
  const name = label(LEFT_MARGIN, y + 30, "start", `${axis.name}${gates} →`);
  return svg("g", { class: "across" }, ticks, name);
}

// The same for one that runs down from the height `y`, with its name on top.
function axisDown(axis, count, cell, y) {
  const ticks = ticksOf(axis, count, cell, 15).map(([at, text]) => [
    line("tick", LEFT_MARGIN - 4, y + at, LEFT_MARGIN, y + at),
    label(LEFT_MARGIN - 7, y + at + 4, "end", text),
  ]);
  return svg("g", { class: "down" }, ticks, label(LEFT_MARGIN, y - 7, "start", `${axis.name} ↓`));
}

// Lines between the gates of an axis that runs across.
function gateLines(axis, count, cell, top, bottom) {
  const perGate = (cell * axis.size) / blockLength(axis, count) / axis.gates.length;
  const x = (gate) => LEFT_MARGIN + (gate + 1) * perGate;
  return [...axis.gates.slice(1)].map((_, gate) => line("gate", x(gate), top, x(gate), bottom));
}
