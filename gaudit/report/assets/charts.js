// Line charts: the error against the step, and a model's gradient along its depth.

const MARGIN = { left: 64, right: 20, top: 12, bottom: 44 };
const STRIP = 20; // Above and below the axis, for values that a logarithm cannot place.
const MOST_INTERVALS = 7; // Between the ticks of an axis.
const MOST_DOTS = 80;

function logAxis(title, values, fewestDecades) {
  const [least, most] = values.length ? extent(values.map(Math.log10)) : [0, 0];
  const padding = Math.max(0, fewestDecades - (most - least)) / 2;
  const low = Math.floor(least - padding);
  const decades = Math.ceil(most + padding) - low;
  const stride = Math.ceil(decades / MOST_INTERVALS);
  const high = low + stride * Math.ceil(decades / stride); // So that both ends have a tick.
  const ticks = [];
  for (let power = low; power <= high; power += stride) {
    ticks.push({ share: (power - low) / (high - low), label: power ? `1e${power}` : "1" });
  }
  return { title, ticks, share: (value) => (Math.log10(value) - low) / (high - low) };
}

function countAxis(title, count) {
  const share = (value) => (value - 1) / Math.max(count - 1, 1);
  const values = new Set([0, 0.25, 0.5, 0.75, 1].map((part) => Math.round(1 + part * (count - 1))));
  return { title, share, ticks: [...values].map((value) => ({ share: share(value), label: counted(value) })) };
}

function isPlaceable(value) {
  return value > 0 && value < Infinity;
}

// Each point is {x, y, note}. A zero is drawn below the axis, and a value that is not finite above it.
function lineChart({ width, height, across, up, points, caption }) {
  const hasZero = points.some(({ y }) => y === 0);
  const hasSpecial = points.some(({ y }) => !Number.isFinite(y));
  const [left, right, base] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const [top, bottom] = [MARGIN.top + hasSpecial * STRIP, base - hasZero * STRIP];
  const toX = (share) => left + share * (right - left);
  const toY = (share) => bottom - share * (bottom - top);
  const offTheAxis = (y) => (y === 0 ? base : MARGIN.top);
  const place = ({ x, y }) => [toX(across.share(x)), isPlaceable(y) ? toY(up.share(y)) : offTheAxis(y)];
  const level = (y, label) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y, y2: y }),
    svg("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, label),
  ];
  const path = points.map((point, index) => {
    if (!isPlaceable(point.y)) return "";
    return `${isPlaceable(points[index - 1]?.y) ? "L" : "M"}${place(point).map((each) => each.toFixed(1))}h0`;
  });
  const dots = points.filter(({ y }) => points.length <= MOST_DOTS || !isPlaceable(y)).map((point) => {
    const [cx, cy] = place(point);
    return svg("circle", { cx, cy, r: 3, class: isPlaceable(point.y) ? "dot" : "dot off" });
  });

  const cursor = svg("circle", { class: "cursor", r: 6, visibility: "hidden" });
  const readout = html("p", { class: "readout" }, "Point at the line for its values.");
  function follow(event) {
    const frame = event.currentTarget.getBoundingClientRect();
    const distance = (point) => Math.abs(place(point)[0] - ((event.clientX - frame.left) * width) / frame.width);
    const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const [cx, cy] = place(nearest);
    fill(cursor, { cx, cy, visibility: "visible" }, []);
    readout.textContent = nearest.note;
  }

  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", pointermove: follow };
  const drawing = svg("svg", { ...frame, "aria-label": `${up.title} against ${across.title}` },
    up.ticks.map(({ share, label }) => level(toY(share), label)),
    hasZero && level(base, "0"),
    hasSpecial && level(MARGIN.top, "nan, inf"),
    across.ticks.map(({ share, label }) => svg("text", { x: toX(share), y: base + 18, "text-anchor": "middle" }, label)),
    svg("text", { x: toX(0.5), y: height - 6, "text-anchor": "middle" }, across.title),
    svg("path", { class: "line", d: path.join("") }),
    dots,
    cursor);
  return html("figure", { class: "chart" },
    html("div", {}, html("h5", {}, up.title), drawing, readout), html("figcaption", {}, caption));
}

function stepChart(curve) {
  const points = curve
    .map(([step, error]) => ({ x: toNumber(step), y: toNumber(error), note: `step ${digits(step, 3)}: error ${digits(error, 3)}` }))
    .filter(({ x }) => isPlaceable(x))
    .sort((one, other) => one.x - other.x);
  return points.length > 0 && lineChart({
    width: 560,
    height: 190,
    across: logAxis("finite-difference step", points.map(({ x }) => x), 1),
    up: logAxis("distance from the finite difference", points.map(({ y }) => y).filter(isPlaceable), 4),
    points,
    caption: "A flat line is a real defect: the gap stays, whatever the step. A right gradient gives a V, "
      + "with cancellation to the left of its lowest point and curvature to the right.",
  });
}

function depthChart(profile) {
  const points = profile.map(([node, rms], index) => ({ x: index + 1, y: toNumber(rms), note: `${node}: ${digits(rms, 3)}` }));
  return lineChart({
    width: 1000,
    height: 260,
    across: countAxis("node, from the inputs to the outputs", points.length),
    up: logAxis("root mean square of the gradient", points.map(({ y }) => y).filter(isPlaceable), 2),
    points,
    caption: "The gradient travels from right to left. A steady fall is a vanishing gradient, and a rise an exploding one.",
  });
}
