// An error over its tolerance as words, as a colour and on a log scale. Null is NaN or infinite.

const BOUNDS = [0.1, 1, 10, 100, 1e3, 1e4, 1e5];
const LEVELS = ["≤ 0.1", "≤ 1", "≤ 10", "≤ 100", "≤ 10³", "≤ 10⁴", "≤ 10⁵", "> 10⁵"];
const NOT_FINITE = "NaN or ∞";

const largest = (values, start) => values.reduce((a, b) => Math.max(a, b), start);
const smallest = (values, start) => values.reduce((a, b) => Math.min(a, b), start);
const worse = (a, b) => (a === null || b === null ? null : Math.max(a, b));
const isWrong = (ratio) => ratio === null || ratio > 1;
const levelOf = (ratio) =>
  ratio === null ? LEVELS.length : BOUNDS.filter((bound) => ratio > bound).length;
const toneOf = (ratio) => (ratio === null ? "level8" : ratio > 1 ? "beyond" : "within");

// A tensor that must be exact has no tolerance, so each of its errors is infinite.
const unbounded = (inexact) => (inexact ? "not exact" : NOT_FINITE);

function times(ratio, inexact = false) {
  if (ratio === null) return unbounded(inexact);
  const plain = ratio === 0 || (ratio >= 1e-3 && ratio < 1e5);
  const rounded = Math.max(Number(ratio.toPrecision(4)), ratio > 1 ? 1.001 : -Infinity);
  return `${plain ? rounded : ratio.toExponential(1)}× tolerance`;
}

function legend(inexact) {
  const keys = [...LEVELS, unbounded(inexact)].map((text, level) => {
    const swatch = svg("rect", { width: 11, height: 11, class: `level${level}` });
    return html("li", {}, svg("svg", { width: 11, height: 11 }, swatch), text);
  });
  return html("ul", { class: "legend" }, keys);
}

// A log scale has no place for 0 or NaN, so each gets a labelled line of its own beyond the ends.
function logScale(ratios, { left, right, top, bottom }, intervals, inexact = false) {
  const powers = ratios.filter((ratio) => ratio > 0).map(Math.log10);
  const [least, most] = [smallest(powers, -1), largest(powers, 1)];
  const stride = Math.ceil((most - least) / intervals);
  const low = Math.floor(least / stride) * stride;
  const high = Math.ceil(most / stride) * stride;
  const ticks = [];
  if (ratios.some((ratio) => ratio !== null && ratio <= 0)) ticks.push([low - stride, "0"]);
  for (let power = low; power <= high; power += stride) {
    ticks.push([power, Math.abs(power) < 3 ? String(Number(`1e${power}`)) : `1e${power}`]);
  }
  if (ratios.includes(null)) ticks.push([high + stride, unbounded(inexact)]);

  const [floor, ceiling] = [ticks[0][0], ticks.at(-1)[0]];
  const height = (power) => top + ((ceiling - power) / (ceiling - floor)) * (bottom - top);
  const rule = (kind, power) => line(kind, left, height(power), right, height(power));
  return {
    y: (ratio) =>
      height(ratio === null ? ceiling : Math.max(floor, Math.log10(Math.max(ratio, 0)))),
    grid: ticks.map(([at, text]) => [
      rule("grid", at),
      label(left - 6, height(at) + 4, "end", text),
    ]),
    limit: rule("limit", 0),
  };
}
