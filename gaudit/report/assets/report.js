// The page: the summary, the filters and the list of cases.

const CASES_OF_A_PAGE = 100;
const report = JSON.parse(document.getElementById("data").textContent);

// Problems come first, then cases with something to say, each in the order of the run.
function rank({ verdict, findings }) {
  if (report.problems.includes(verdict)) return 0;
  return findings ? 1 : 2;
}

const entries = report.cases.toSorted((one, other) => rank(one) - rank(other))
  .map((result) => ({ result, text: searchText(result) }));

const wanted = new Set();
const search = html("input", {
  type: "search",
  placeholder: "Filter by id, code or message",
  "aria-label": "Filter the cases",
  input: () => applyFilters(),
});
const matches = html("span", { id: "matches", class: "aside", role: "status" });
const reset = html("button", { type: "button", id: "reset", click: () => clearFilters() }, "Show all");
const list = html("div");
const tiles = Object.entries(report.summary).map(([verdict, number]) =>
  html("button", { type: "button", class: `tile ${verdict}`, value: verdict, disabled: !number, click: () => toggle(verdict) },
    html("b", {}, counted(number)), html("span", {}, `${SYMBOLS[verdict]} ${verdict}`)));

function toggle(verdict) {
  if (!wanted.delete(verdict)) wanted.add(verdict);
  applyFilters();
}

function clearFilters() {
  wanted.clear();
  search.value = "";
  applyFilters();
}

function applyFilters() {
  const needle = search.value.trim().toLowerCase();
  const kept = entries.filter(({ result, text }) => (!wanted.size || wanted.has(result.verdict)) && text.includes(needle));
  showCases(kept.map(({ result }) => result));
}

function showCases(results) {
  for (const tile of tiles) tile.setAttribute("aria-pressed", wanted.has(tile.value));
  matches.textContent = `${counted(results.length)} of ${counted(entries.length)}`;
  reset.hidden = results.length === entries.length;
  const draw = (result, index) => caseView(result, index === 0 && (results.length === 1 || rank(result) === 0));
  const nothing = [html("p", { class: "card empty" }, "No case matches.")];
  list.replaceChildren(...(results.length ? paged("card", results, CASES_OF_A_PAGE, draw) : nothing));
}

function showCase(result) {
  wanted.clear();
  search.value = result.id;
  showCases([result]);
  document.getElementById("cases").scrollIntoView();
}

function shareBar() {
  const parts = Object.entries(report.summary).filter(([, number]) => number).map(([verdict, number]) => {
    const part = html("span", { class: verdict });
    part.style.flexGrow = number;
    return part;
  });
  return html("div", { class: "shares", "aria-hidden": true }, parts);
}

function tableSection({ title, heading, rows, note, open }) {
  const summary = html("span", { class: "aside" }, note ?? `${counted(rows.length)} in all`);
  const content = panel("listing", summary, () => table("numbers", heading, rows), open ?? false);
  return html("section", { id: title.toLowerCase() }, html("h2", {}, title), html("div", { class: "card" }, content));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const current = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  dataset.theme = current === "dark" ? "light" : "dark";
}

const outcome = report.ok ? "pass" : report.problems.find((verdict) => report.summary[verdict]) ?? "error";
const main = html("main", {},
  html("section", { id: "summary" },
    html("h1", {}, html("span", { class: `seal ${outcome}`, "aria-hidden": true }, SYMBOLS[outcome]), report.tally),
    html("p", { class: "facts" }, `${report.facts.join("; ")}.`),
    report.caveats.map((caveat) => html("p", { class: "caveat" }, caveat)),
    shareBar(),
    html("div", { class: "tiles", role: "group", "aria-label": "Filter by verdict" }, tiles)),
  report.tables.map(tableSection),
  sweepsSection(report, showCase),
  html("section", { id: "cases" }, html("div", { class: "toolbar" }, html("h2", {}, "Cases"), matches, reset, search), list));
applyFilters();
document.querySelector("main").replaceWith(main);
fill(document.getElementById("theme"), { click: switchTheme }, []).hidden = false;
