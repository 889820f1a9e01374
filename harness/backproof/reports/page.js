// Text from a backend reaches the page only as text nodes and attribute values, never as markup.

const PAGE_ROWS = 100;
const CHART = { width: 540, height: 230, left: 62, right: 14, top: 10, bottom: 36 };

const byId = (id) => document.getElementById(id);
const { rows, legend } = JSON.parse(byId("data").textContent);
const filters = byId("filters").elements;
const backends = [...filters.backend.options].slice(1).map((option) => option.text);
const cells = [...document.querySelectorAll("#scoreboard button")];
let matching = [];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const quiet = (text) => html("span", { class: "quiet" }, text);
const largest = (values, start) => values.reduce((a, b) => Math.max(a, b), start);
const smallest = (values, start) => values.reduce((a, b) => Math.min(a, b), start);

function times(ratio) {
  const plain = ratio === 0 || (ratio >= 1e-3 && ratio < 1e5);
  return `${plain ? Number(ratio.toPrecision(3)) : ratio.toExponential(1)}× tolerance`;
}

function figure(caption, note, ...content) {
  const heading = html("figcaption", {}, caption, html("small", { class: "quiet" }, note));
  return html("figure", {}, heading, ...content);
}

function heatMap({ heat, tensor, step }) {
  const columns = largest(heat.map((line) => line.length), 0);
  if (!columns) return [];
  const paths = legend.map(() => "");
  heat.forEach((line, y) => [...line].forEach((level, x) => (paths[level] += `M${x} ${y}h1v1h-1z`)));
  const map = svg(
    "svg",
    {
      class: "heat",
      role: "img",
      "aria-label": `Heat map of ${heat.length} by ${columns} cells`,
      viewBox: `0 0 ${columns} ${heat.length}`,
      width: Math.min(36 * columns, CHART.width),
      preserveAspectRatio: "none",
      "shape-rendering": "crispEdges",
    },
    paths.flatMap((d, level) =>
      d ? svg("path", { d, class: `level${level}` }, svg("title", {}, legend[level])) : [],
    ),
  );
  map.style.height = `${Math.min(28 * heat.length, CHART.height - CHART.bottom)}px`;
  const keys = legend.map((label, level) => {
    const swatch = svg("rect", { width: 11, height: 11, class: `level${level}` });
    return html("li", {}, svg("svg", { width: 11, height: 11 }, swatch), label);
  });
  return figure(
    `Error ÷ tolerance of ${tensor} at step ${step}`,
    "Up to 1 passes. The last axis runs across; a cell of a large tensor is a block's worst.",
    map,
    html("ul", { class: "legend" }, keys),
  );
}

// A log scale has no place for 0 or NaN, so each gets a labelled line of its own beyond the ends.
function logAxis(ratios) {
  const powers = ratios.filter((ratio) => ratio > 0).map(Math.log10);
  const [least, most] = [smallest(powers, -1), largest(powers, 1)];
  const stride = Math.ceil((most - least) / 5);
  const low = Math.floor(least / stride) * stride;
  const high = Math.ceil(most / stride) * stride;
  const ticks = [];
  if (ratios.some((ratio) => ratio !== null && ratio <= 0)) ticks.push([low - stride, "0"]);
  for (let power = low; power <= high; power += stride) {
    ticks.push([power, Math.abs(power) < 3 ? String(Number(`1e${power}`)) : `1e${power}`]);
  }
  if (ratios.includes(null)) ticks.push([high + stride, "NaN or ∞"]);
  const place = (ratio) =>
    ratio === null ? high + stride : ratio > 0 ? Math.log10(ratio) : low - stride;
  return { ticks, place };
}

function growthChart({ growth }) {
  if (!growth.length) return [];
  const { width, height, left, right, top, bottom } = CHART;
  const steps = growth.map(([step]) => step);
  const [first, last] = [smallest(steps, Infinity), largest(steps, -Infinity)];
  const { ticks, place } = logAxis(growth.map(([, ratio]) => ratio));
  const [low, high] = [ticks[0][0], ticks.at(-1)[0]];
  const across = (step) => (last > first ? (step - first) / (last - first) : 0.5);
  const x = (step) => left + 12 + across(step) * (width - left - right - 24);
  const y = (power) => top + ((high - power) / (high - low)) * (height - top - bottom);
  const rule = (power, name) =>
    svg("line", { class: name, x1: left, x2: width - right, y1: y(power), y2: y(power) });
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  const said = ([step, ratio]) => `step ${step}: ${ratio === null ? legend.at(-1) : times(ratio)}`;

  const labelled = [];
  for (const step of steps) {
    if (!labelled.length || x(step) - x(labelled.at(-1)) > 36) labelled.push(step);
  }
  const dots = growth.map(([step, ratio]) => {
    const kind = ratio === null ? "level8" : ratio > 1 ? "beyond" : "within";
    const dot = { class: kind, cx: x(step), cy: y(place(ratio)), r: 4 };
    return svg("circle", dot, svg("title", {}, said([step, ratio])));
  });
  const points = growth.map(([step, ratio]) => `${x(step)},${y(place(ratio))}`).join(" ");
  const chart = svg(
    "svg",
    {
      class: "growth",
      role: "img",
      "aria-label": `From ${said(growth[0])}, to ${said(growth.at(-1))}`,
      viewBox: `0 0 ${width} ${height}`,
      width,
    },
    ticks.flatMap(([at, text]) => [rule(at, "grid"), label(left - 6, y(at) + 4, "end", text)]),
    labelled.map((step) => label(x(step), height - bottom + 17, "middle", String(step))),
    label((left + width - right) / 2, height - 3, "middle", "step"),
    rule(0, "limit"),
    label(width - right, y(0) - 5, "end", "tolerance"),
    svg("polyline", { class: "curve", points }),
    dots,
  );
  return figure("Growth over steps", "Each checked step's largest error ÷ tolerance, log scale.", chart);
}

function account({ parts = [], charts }) {
  const terms = parts.flatMap(([name, text]) => [
    html("dt", {}, name),
    html("dd", {}, html("pre", {}, text)),
  ]);
  const figures = charts ? html("div", { class: "charts" }, heatMap(charts), growthChart(charts)) : [];
  return html("div", { class: "account" }, html("dl", {}, terms), figures);
}

function result(row) {
  const columns = [
    html("span", { class: `badge ${row.standing}` }, row.outcome),
    html("span", { class: "case" }, row.case),
    quiet(row.dtype),
    quiet(backends[row.backend]),
    quiet(typeof row.worst === "number" ? times(row.worst) : ""),
  ];
  if (!row.parts) return html("div", { class: "result line", tabindex: -1 }, columns);
  const details = html("details", { class: "result" }, html("summary", { class: "line" }, columns));
  details.addEventListener("toggle", () => details.append(account(row)), { once: true });
  return details;
}

function searchText(row) {
  // A rerun command repeats the backend and its options, so it would match nearly any word.
  const texts = (row.parts ?? []).filter(([name]) => name !== "Rerun").map(([, text]) => text);
  return [row.case, row.outcome, ...texts].join("\n").toLowerCase();
}

function showMore() {
  const list = byId("results");
  const added = matching.slice(list.children.length, list.children.length + PAGE_ROWS).map(result);
  list.append(...added);
  const shown = list.children.length;
  byId("more").hidden = shown === matching.length;
  byId("count").textContent =
    `${matching.length} of ${rows.length}` + (shown < matching.length ? `, first ${shown} shown` : "");
  return added;
}

function applyFilters() {
  const [backend, family, dtype, status] = ["backend", "family", "dtype", "status"].map(
    (name) => filters[name].value,
  );
  const words = filters.text.value.toLowerCase().match(/\S+/g) ?? [];
  matching = rows.filter(
    (row) =>
      (!backend || row.backend === Number(backend)) &&
      (!family || row.family === family) &&
      (!dtype || row.dtype === dtype) &&
      (!status || (["blocking", "known"].includes(status) ? row.standing : row.status) === status) &&
      words.every((word) => (row.text ??= searchText(row)).includes(word)),
  );
  for (const cell of cells) {
    const chosen = cell.dataset.backend === backend && cell.dataset.family === family;
    cell.setAttribute("aria-pressed", chosen);
  }
  byId("results").replaceChildren();
  showMore();
}

function chooseCell(cell) {
  const chosen = cell.getAttribute("aria-pressed") === "true";
  // Other filters go, so that the list holds just what the cell counts.
  byId("filters").reset();
  if (!chosen) {
    filters.backend.value = cell.dataset.backend;
    filters.family.value = cell.dataset.family;
  }
  applyFilters();
  byId("filters").scrollIntoView({ block: "nearest" });
}

// The scoreboard is one tab stop, with the arrow keys moving inside it.
function moveFocus(cell, event) {
  const move = {
    ArrowLeft: ["backend", -1],
    ArrowRight: ["backend", 1],
    ArrowUp: ["family", -1],
    ArrowDown: ["family", 1],
  }[event.key];
  if (!move || event.altKey || event.metaKey) return;
  const [shared, by] = move;
  const line = cells.filter((other) => other.dataset[shared] === cell.dataset[shared]);
  line[line.indexOf(cell) + by]?.focus();
  event.preventDefault();
}

function makeTabStop(cell) {
  for (const other of cells) other.tabIndex = other === cell ? 0 : -1;
}

for (const cell of cells) {
  cell.addEventListener("click", () => chooseCell(cell));
  cell.addEventListener("keydown", (event) => moveFocus(cell, event));
  cell.addEventListener("focus", () => makeTabStop(cell));
}
byId("filters").addEventListener("input", applyFilters);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  byId("filters").reset();
  applyFilters();
});
byId("more").addEventListener("click", () => {
  const [next] = showMore();
  (next.querySelector("summary") ?? next).focus();
});
makeTabStop(cells[0]);
applyFilters();
