// Where in a tensor the errors are: a map of two axes.

const MAP = { top: 22, height: 220, cell: 40, right: 16, bottom: 36 };

// The two axes along which the error is most confined, else the longest. A vector has no `down`.
function telling(axes) {
  const spread = ({ size, profile }) =>
    size === 1 ? 2 : profile.filter(isWrong).length / profile.length || 1;
  const ranked = axes.toSorted((a, b) => spread(a) - spread(b) || b.size - a.size);
  const chosen = ranked.slice(0, ranked[1]?.size > 1 ? 2 : 1);
  const [across, down] = axes.filter((axis) => chosen.includes(axis)).reverse();
  return { down, across };
}

// For each block of the two axes, the worst over all others. `heat` is flat, in row-major order.
function projected({ axes, heat }, down, across) {
  const blockAlong = (axis) => {
    const later = axes.slice(axes.indexOf(axis) + 1);
    const stride = later.reduce((product, { blocks }) => product * blocks, 1);
    return (at) => (axis ? Math.floor(at / stride) % axis.blocks : 0);
  };
  const [rowOf, columnOf] = [down, across].map(blockAlong);
  const grid = Array.from({ length: down?.blocks ?? 1 }, () => Array(across.blocks).fill(0));
  heat.forEach((ratio, at) => {
    const row = grid[rowOf(at)];
    row[columnOf(at)] = worse(row[columnOf(at)], ratio);
  });
  return grid;
}

function drawMap(charts, { down, across }, room) {
  const grid = projected(charts, down, across);
  const width = Math.min(MAP.cell, (room - LEFT_MARGIN - MAP.right) / across.blocks);
  const height = Math.min(MAP.cell * 0.7, MAP.height / grid.length);
  const top = down ? MAP.top : 4;
  const bottom = top + height * grid.length;
  const box = (row, column) => ({
    x: LEFT_MARGIN + column * width,
    y: top + row * height,
    width,
    height,
  });
  const names = (axis, block) => (axis ? [blockName(axis, axis.blocks, block)] : []);
  const cells = grid.map((ratios, row) =>
    ratios.map((ratio, column) => {
      const place = [...names(down, row), ...names(across, column)].join(", ");
      const look = { ...box(row, column), class: `level${levelOf(ratio)}` };
      return mark("rect", look, `${place}: ${times(ratio, charts.inexact)}`);
    }),
  );
  const worst = box(
    ...[down, across].map((axis) => (axis ? blockOf(axis, axis.blocks, axis.worst) : 0)),
  );
  const frame = { ...box(0, 0), width: width * across.blocks, height: bottom - top };
  return chart(
    "heat",
    `Heat map over ${[down?.name, across.name].filter(Boolean).join(" and ")}`,
    room,
    bottom + MAP.bottom,
    svg("g", { class: "cells" }, cells),
    svg("rect", { ...frame, class: "frame" }),
    gateLines(across, across.blocks, width, top, bottom),
    ["halo", "worst"].map((kind) => svg("rect", { ...worst, class: kind })),
    axisAcross(across, across.blocks, width, bottom),
    down ? axisDown(down, down.blocks, height, top) : [],
  );
}

// Choosing for one side the axis that the other has swaps the two.
function axisPickers(axes, shown, redraw) {
  const pickers = Object.keys(shown).map((side) => {
    const options = axes.map(({ name, size }) => html("option", {}, `${name} (${size})`));
    return html("select", { name: side }, options);
  });
  const update = () =>
    pickers.forEach((one) => (one.selectedIndex = axes.indexOf(shown[one.name])));
  pickers.forEach((picker, side) =>
    picker.addEventListener("change", () => {
      const [chosen, other] = [axes[picker.selectedIndex], pickers[1 - side].name];
      if (shown[other] === chosen) shown[other] = shown[picker.name];
      shown[picker.name] = chosen;
      update();
      redraw();
    }),
  );
  update();
  return html(
    "div",
    { class: "pickers" },
    pickers.map((one) => html("label", {}, one.name, one)),
  );
}

function worstElement({ axes, index, actual, expected, heat, inexact }) {
  const named = axes.length === index.length && axes.every((axis, at) => axis.worst === index[at]);
  const place = named ? axes.map((axis) => blockName(axis, axis.size, axis.worst)) : [`[${index}]`];
  const alike = actual?.toPrecision(7) === expected?.toPrecision(7);
  const [ours, theirs] = [actual, expected].map((x) =>
    x === null ? NOT_FINITE : Number(x.toPrecision(alike ? 17 : 7)),
  );
  const size = actual === null ? "" : ` (${times(heat.reduce(worse), inexact)})`;
  return `Worst, framed: ${place.join(", ")} is ${ours}, expected ${theirs}${size}`;
}

function heatMap(charts, room) {
  const { axes, tensor, shape, step, inexact } = charts;
  if (!axes.length) return [];
  const shown = telling(axes);
  const map = html("div", {}, drawMap(charts, shown, room));
  const redraw = () => map.replaceChildren(drawMap(charts, shown, room));
  const hidden = axes.filter(({ size }) => size > 1).length > 2;
  const pooled = hidden || axes.some(({ size, blocks }) => blocks < size);
  return figure(
    `Error ÷ tolerance of ${tensor} [${shape.join(", ")}] at step ${step}`,
    `Up to 1 passes.${pooled ? " A cell shows the worst of its elements." : ""}`,
    worstElement(charts),
    hidden ? axisPickers(axes, shown, redraw) : [],
    map,
    legend(inexact),
  );
}
