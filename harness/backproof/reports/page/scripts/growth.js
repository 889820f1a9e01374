// How the errors grow over the steps: of the first wrong tensor, and of each step's worst.

const GROWTH = { top: 10, right: 16, below: 36, inset: 12 };

function growthChart({ tensor, growth, tensorGrowth, inexact }, room) {
  if (!growth.length) return [];
  const { top, below, inset } = GROWTH;
  const [height, intervals] = growth.length > 1 ? [210, 5] : [120, 2];
  const [left, right, bottom] = [LEFT_MARGIN, room - GROWTH.right, height - below];
  const own = tensorGrowth.map(([step, ratio]) => [step, ratio, tensor]);
  const others = growth.filter(([, , name]) => name !== tensor);
  const ratios = [...growth, ...own].map(([, ratio]) => ratio);
  const { y, grid, limit } = logScale(ratios, { left, right, top, bottom }, intervals, inexact);

  const steps = growth.map(([step]) => step);
  const [first, last] = [smallest(steps, Infinity), largest(steps, -Infinity)];
  const across = (step) => (last > first ? (step - first) / (last - first) : 0.5);
  const x = (step) => left + inset + across(step) * (right - left - 2 * inset);
  const labelled = [];
  for (const step of steps) {
    if (!labelled.length || x(step) - x(labelled.at(-1)) > 36) labelled.push(step);
  }

  const said = ([step, ratio, name]) =>
    `step ${step}, ${name || "its worst tensor"}: ${times(ratio, inexact && name === tensor)}`;
  const series = (kind, joined, marked) => {
    const points = joined.map(([step, ratio]) => `${x(step)},${y(ratio)}`).join(" ");
    const dots = marked.map((point) => {
      const [step, ratio] = point;
      return mark(
        "circle",
        { class: toneOf(ratio), cx: x(step), cy: y(ratio), r: 4.5 },
        said(point),
      );
    });
    return svg("g", { class: kind }, svg("polyline", { points }), dots);
  };
  const peak = growth.reduce((a, b) => (worse(a[1], b[1]) === a[1] ? a : b));
  const keys = [
    own.length && "Dots are this tensor.",
    others.length && "Rings are each step's worst tensor.",
  ];
  return figure(
    `Growth of ${own.length ? tensor : "the worst tensor's error"} over the steps`,
    ["The largest error ÷ tolerance, log scale.", ...keys].filter(Boolean).join(" "),
    `Largest: ${said(peak)}`,
    chart(
      "growth",
      `From ${said(growth[0])}, to ${said(growth.at(-1))}`,
      room,
      height,
      grid,
      labelled.map((step) => label(x(step), bottom + 17, "middle", String(step))),
      label(left, height - 3, "start", "step →"),
      limit,
      label(right, y(1) - 5, "end", "tolerance"),
      others.length ? series("others", growth, others) : [],
      series("own", own, own),
    ),
  );
}
