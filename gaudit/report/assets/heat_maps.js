// A failing tensor three times over: as it is, as it should be, and where the two part.

const MAP_WIDTH = 320;
const MAP_HEIGHT = 300;
const [CELL_WIDTH, CELL_HEIGHT] = [64, 36]; // The most that a cell takes.
const [NUMBER_WIDTH, NUMBER_HEIGHT] = [40, 14]; // The least that it needs to hold its number.
const MARK_SIDE = 8; // And to hold a symbol.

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
  const width = Math.min(MAP_WIDTH / columns, CELL_WIDTH);
  const wantedHeight = rows === 1 ? CELL_HEIGHT : Math.max(width, MARK_SIDE);
  const height = Math.min(wantedHeight, CELL_HEIGHT, MAP_HEIGHT / rows);
  const holdsNumbers = width >= NUMBER_WIDTH && height >= NUMBER_HEIGHT;
  const holdsMarks = Math.min(width, height) >= MARK_SIDE;
  const gap = holdsMarks ? 1.5 : 0;
  const cells = matrix.map((values, row) => values.map((value, column) => {
    const { tone, strength, label, mark } = toCell(value);
    const text = holdsNumbers ? label : holdsMarks && mark;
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

// The key to the tones that these cells have.
function keysOf(cells, largest) {
  const meanings = {
    negative: `\u2212 negative, to ${digits(-largest, 2)}`,
    positive: `positive, to ${digits(largest, 2)}`,
    special: "! not finite",
    right: "within its bound",
    wrong: `${SYMBOLS.fail} beyond its bound`,
    unjudged: "? not judged",
  };
  const tones = new Set(cells.filter(({ strength }) => strength > 0).map(({ tone }) => tone));
  const keys = Object.entries(meanings).filter(([tone]) => tones.has(tone));
  return html("p", { class: "keys" }, keys.map(([tone, text]) => html("span", { class: `key ${tone}` }, text)));
}

// `sides` names the actual values and then the reference, unless there is none.
function heatMaps({ shape, actual, reference, excess }, sides) {
  if (!excess[0]?.length) return null;
  const [largest, worst] = [largestFinite(actual, reference), largestFinite(excess)];
  const ofValue = (value) => valueCell(value, largest);
  const maps = [{ title: sides[0], matrix: actual, toCell: ofValue }];
  if (sides.length > 1) {
    maps.push({ title: sides[1], matrix: reference, toCell: ofValue });
    maps.push({ title: "error / bound", matrix: excess, toCell: (value) => excessCell(value, worst) });
  }

  const columns = excess[0].length;
  const isWhole = excess.length * columns === shape.reduce((product, size) => product * size, 1);
  const describe = (row, column) => [
    isWhole ? indexAt(row * columns + column, shape) : `row ${row}, column ${column} of the map`,
    ...maps.map(({ title, matrix }) => `${title}: ${digits(matrix[row][column], 9)}`),
  ].join("\n");
  return html("figure", { class: "heat" },
    html("div", { class: "maps" }, maps.map(({ title, matrix, toCell }) => heatMap(title, matrix, toCell, describe))),
    keysOf(maps.flatMap(({ matrix, toCell }) => matrix.flat().map(toCell)), largest),
    html("figcaption", {},
      shape.length > 1 ? `Shape [${shape}]: the last axis runs across, and the others down. ` : `Shape [${shape}]. `,
      !isWhole && "Each cell shows the worst component that it covers. ",
      "Point at a cell for its values."));
}
