// Building elements. Strings only ever become text nodes or attribute values, never markup.

const SYMBOLS = { pass: "\u2713", fail: "\u2715", inconclusive: "?", error: "!", xfail: "~", skip: "\u2013" };

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function badge(verdict) {
  return html("span", { class: `badge ${verdict}` }, `${SYMBOLS[verdict]} ${verdict}`);
}

function table(className, heading, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const body = html("tbody", {}, rows.map((cells) => row("td", cells)));
  return html("div", { class: "scroll" }, html("table", { class: className }, html("thead", {}, row("th", heading)), body));
}

// A panel whose content is built when it is first opened.
function panel(className, summary, build, open = false) {
  const details = html("details", { class: className, open }, html("summary", {}, summary));
  const complete = () => {
    if (details.open && details.children.length === 1) details.append(html("div", { class: "content" }, build()));
  };
  details.addEventListener("toggle", complete);
  complete();
  return details;
}

// A list that draws its items a page at a time.
function paged(className, items, pageSize, draw) {
  const list = html("div", { class: className });
  const more = html("button", { type: "button", class: "more", click: () => addPage() });
  function addPage() {
    const start = list.children.length;
    list.append(...items.slice(start, start + pageSize).map((item, offset) => draw(item, start + offset)));
    const left = items.length - list.children.length;
    more.textContent = `Show more (${counted(left)} left)`;
    more.hidden = left === 0;
  }
  addPage();
  return [list, more];
}

function counted(number) {
  return number.toLocaleString("en");
}

// JSON has no NaN or infinity, so they arrive as words.
function toNumber(value) {
  return typeof value === "number" ? value : { nan: NaN, inf: Infinity, "-inf": -Infinity }[value];
}

function digits(value, precision) {
  if (typeof value !== "number") return value;
  const magnitude = Math.abs(value);
  if (magnitude === 0 || (magnitude >= 0.01 && magnitude < 1e4)) return String(Number(value.toPrecision(precision)));
  return value.toExponential(precision - 1).replace(/\.?0*e\+?/, "e");
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}
