// A failing tensor three times over: as it is, as it should be, and where the two part.

const MAP_WIDTH = 320;
const MAP_HEIGHT = 300;
const NUMBER_WIDTH = 40; // The least that a cell needs to hold its number.

// Sizes are judged against the same value in both maps. The square root keeps small ones visible.
function valueCell(value, largest) {
  const number = toNumber(value);
  if (!Number.isFinite(number)) return { tone: "special", strength: 1, label: value, mark: "!" };
  const strength = largest ? Math.sqrt(Math.abs(number) / largest) : 0;
  const tone = number < 0 ? "negative" : "positive";
  return { tone, strength, label: digits(value, Math.abs(number) < 0.01 ? 1 : 2), mark: number < 0 ? "\u2212" : "" };
}

function excessCell(value, largest) {
  const number = toNumber(value);
  if (Number.isNaN(number)) return { tone: "unjudged", strength: 0.3, label: "?", mark: "?" };
  if (number <= 1) return { tone: "right", strength: 0.25, label: SYMBOLS.pass, mark: "" };
  const share = number >= largest ? 1 : Math.log(number) / Math.log(largest);
  return { tone: "wrong", strength: 0.8 + 0.2 * share, label: digits(value, 1), mark: SYMBOLS.fail };
}

function largestFinite(...matrices) {
  const sizes = matrices.flat(2).filter((value) => typeof value === "number").map(Math.abs);
  return extent([0, ...sizes])[1];
}

function heatMap(title, matrix, toCell, describe) {
  const [rows, columns] = [matrix.length, matrix[0].length];
  const width = Math.min(MAP_WIDTH / columns, 64);
  const height = Math.min(MAP_HEIGHT / rows, rows === 1 ? 36 : Math.max(Math.min(width, 36), 8));
  const gap = Math.min(width, height) >= 8 ? 1.5 : 0;
  const cells = matrix.map((values, row) => values.map((value, column) => {
    const { tone, strength, label, mark } = toCell(value);
    const text = width >= NUMBER_WIDTH && height >= 14 ? label : Math.min(width, height) >= 8 && mark;
    const [x, y] = [column * width, row * height];
    const box = { x, y, width: width - gap, height: height - gap, rx: gap * 1.5 };
    const centre = { x: x + box.width / 2, y: y + box.height / 2, "font-size": Math.min(11, height - 1) };
    return svg("g", { class: strength > 0.75 ? `${tone} deep` : tone },
      svg("title", {}, describe(row, column)),
      svg("rect", { ...box, class: "ground" }),
      svg("rect", { ...box, "fill-opacity": strength }),
      text && svg("text", centre, text));
  }));
  const size = { width: columns * width, height: rows * height };
  const frame = { ...size, viewBox: `0 0 ${size.width} ${size.height}`, "shape-rendering": !gap && "crispEdges" };
  const drawing = svg("svg", { ...frame, role: "img", "aria-label": title }, cells);
  return html("div", { class: "map" }, html("h5", {}, title), drawing);
}

function indexAt(flat, shape) {
  const index = [];
  for (const size of shape.toReversed()) {
    index.unshift(flat % size);
    flat = Math.floor(flat / size);
  }
  return `[${index}]`;
}

function heatMaps({ shape, actual, reference, excess }) {
  if (!excess[0]?.length) return null;
  const columns = excess[0].length;
  const isWhole = excess.length * columns === shape.reduce((product, size) => product * size, 1);
  const describe = (row, column) => [
    isWhole ? indexAt(row * columns + column, shape) : `row ${row}, column ${column} of the map`,
    `actual ${actual[row][column]}`,
    `true ${reference[row][column]}`,
    `error / bound ${digits(excess[row][column], 3)}`,
  ].join("\n");
  const largest = largestFinite(actual, reference);
  const worst = largestFinite(excess);
  const key = (tone, text) => html("span", { class: `key ${tone}` }, text);
  return html("figure", { class: "heat" },
    html("div", { class: "maps" },
      heatMap("Actual", actual, (value) => valueCell(value, largest), describe),
      heatMap("True", reference, (value) => valueCell(value, largest), describe),
      heatMap("Error over bound", excess, (value) => excessCell(value, worst), describe)),
    html("p", { class: "keys" },
      key("negative", `\u2212 negative, to ${digits(-largest, 2)}`), key("positive", `positive, to ${digits(largest, 2)}`),
      key("special", "! not finite"), key("wrong", `${SYMBOLS.fail} beyond its bound`), key("unjudged", "? not judged")),
    html("figcaption", {},
      `Shape [${shape}]: the last axis runs across, and the others down. `,
      !isWhole && "Each cell shows the worst component that it covers. ",
      "Point at a cell for its values."));
}
