// The verdicts of a sweep, as a grid for each combination of its other variables.

const CELLS_OF_A_PAGE = 1000;
const MOST_ROOMY_CELLS = 256; // A larger grid is drawn with smaller cells.
const SWEEPS_OF_A_PAGE = 20;
const MOST_SWEEPS_OPEN = 3;

function facetTable(sweep, facet, cases) {
  const { rows, columns } = sweep;
  const cell = (position) => {
    if (position === null) return html("td");
    const { id, verdict } = cases[position];
    const symbol = verdict === "pass" ? "\u00b7" : SYMBOLS[verdict];
    return html("td", { class: verdict, title: `${verdict}: ${id}`, "data-case": position }, symbol);
  };
  const heading = columns && [
    html("tr", {}, rows && html("th"), html("th", { class: "axis", colspan: columns.labels.length }, columns.name)),
    html("tr", {}, rows && html("th", { class: "axis" }, rows.name), columns.labels.map((label) => html("th", {}, label))),
  ];
  const body = facet.cells.map((positions, row) =>
    html("tr", {}, rows && html("th", { scope: "row" }, rows.labels[row]), positions.map(cell)));
  const caption = facet.label && html("caption", {}, facet.label);
  const className = facet.cells.flat().length > MOST_ROOMY_CELLS ? "grid dense" : "grid";
  return html("div", { class: "scroll" }, html("table", { class: className }, caption, heading, body));
}

function verdictsOf(facets, cases) {
  const positions = facets.flatMap(({ cells }) => cells.flat()).filter((position) => position !== null);
  return positions.map((position) => cases[position].verdict);
}

function tallyOf(verdicts) {
  const numbers = Object.keys(SYMBOLS).map((verdict) => [verdicts.filter((each) => each === verdict).length, verdict]);
  return numbers.filter(([number]) => number).map(([number, verdict]) => `${counted(number)} ${verdict}`).join(", ");
}

// Where the grids take more than a page, those with a problem come first.
function facetsView(sweep, { cases, problems }) {
  const pageSize = Math.ceil(CELLS_OF_A_PAGE / sweep.facets[0].cells.flat().length);
  const isClean = (facet) => !verdictsOf([facet], cases).some((verdict) => problems.includes(verdict));
  const problemsFirst = () => [...sweep.facets.filter((facet) => !isClean(facet)), ...sweep.facets.filter(isClean)];
  const facets = sweep.facets.length > pageSize ? problemsFirst() : sweep.facets;
  return paged("facets", facets, pageSize, (facet) => facetTable(sweep, facet, cases));
}

function sweepsSection(report, showCase) {
  const { sweeps, cases, problems } = report;
  const entries = sweeps.map((sweep) => {
    const verdicts = verdictsOf(sweep.facets, cases);
    return { sweep, verdicts, problem: problems.find((verdict) => verdicts.includes(verdict)) };
  });
  entries.sort((one, other) => !one.problem - !other.problem);

  function draw({ sweep, verdicts, problem }, index) {
    const tally = tallyOf(verdicts);
    const summary = [
      badge(problem ?? (verdicts.includes("pass") ? "pass" : verdicts[0])),
      html("span", { class: "id" }, sweep.title),
      sweep.pattern ? html("strong", { class: "pattern" }, sweep.pattern) : html("span", { class: "aside" }, tally),
    ];
    const build = () => [
      facetsView(sweep, report),
      html("p", { class: "caption" }, `${tally}. A dot is a pass. Click a cell to see its case.`),
    ];
    return panel("sweep", summary, build, problem ? index < MOST_SWEEPS_OPEN : sweeps.length === 1);
  }

  const click = ({ target }) => target.dataset.case && showCase(cases[target.dataset.case]);
  return sweeps.length > 0 && html("section", { id: "sweeps", click },
    html("h2", {}, "Sweeps"), paged("card", entries, SWEEPS_OF_A_PAGE, draw));
}
