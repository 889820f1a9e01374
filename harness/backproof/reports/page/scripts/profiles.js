// The largest error at each index, along each axis of a tensor.

const PROFILE = { top: 14, bottom: 90, height: 126, right: 16, bar: 40 };

function drawProfile(axis, everyRatio, inexact, room) {
  const { top, bottom, height, right, bar } = PROFILE;
  const count = axis.profile.length;
  const width = Math.min(bar, (room - LEFT_MARGIN - right) / count);
  const area = { left: LEFT_MARGIN, right: LEFT_MARGIN + width * count, top, bottom };
  const { y, grid, limit } = logScale(everyRatio, area, 2, inexact);
  const bars = axis.profile.map((ratio, block) => {
    const x = LEFT_MARGIN + block * width;
    const rise = Math.max(1, bottom - y(ratio));
    const value = `${blockName(axis, count, block)}: ${times(ratio, inexact)}`;
    return [
      svg("rect", {
        class: toneOf(ratio),
        x: x + width / 8,
        y: bottom - rise,
        width: width * 0.75,
        height: rise,
      }),
      mark("rect", { class: "hover", x, y: top, width, height: bottom - top }, value),
    ];
  });
  const wrong = axis.profile.filter(isWrong).length;
  return chart(
    "profile",
    `Along ${axis.name}, ${wrong} of ${count} are out of tolerance`,
    room,
    height,
    grid,
    bars,
    limit,
    gateLines(axis, count, width, top, bottom),
    axisAcross(axis, count, width, bottom),
  );
}

function profiles({ axes, inexact }, room) {
  const drawn = axes.filter(({ profile }) => profile.length > 1);
  if (!drawn.length) return [];
  // Far below the tolerance all is rounding, which would take up most of the scale.
  const everyRatio = drawn
    .flatMap(({ profile }) => profile)
    .map((r) => (r > 0 && r < 1e-2 ? 0 : r));
  return figure(
    "Profile along each axis",
    "The largest error ÷ tolerance at each index, log scale.",
    "The dashed line is the tolerance.",
    drawn.map((axis) => drawProfile(axis, everyRatio, inexact, room)),
  );
}
