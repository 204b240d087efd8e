// The verdicts of a sweep, as a grid for each combination of its other variables.

const CELLS_OF_A_PAGE = 4000;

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
  return html("div", { class: "scroll" }, html("table", { class: "grid" }, caption, heading, body));
}

function sweepsSection({ sweeps, cases, problems }, showCase) {
  const verdictsOf = (sweep) => sweep.facets.flatMap((facet) => facet.cells.flat())
    .filter((position) => position !== null).map((position) => cases[position].verdict);
  const entries = sweeps.map((sweep) => {
    const verdicts = verdictsOf(sweep);
    return { sweep, verdicts, problem: problems.find((verdict) => verdicts.includes(verdict)) };
  });
  entries.sort((one, other) => !one.problem - !other.problem);

  function draw({ sweep, verdicts, problem }, index) {
    const tally = Object.keys(SYMBOLS)
      .map((verdict) => [verdicts.filter((each) => each === verdict).length, verdict])
      .filter(([number]) => number).map(([number, verdict]) => `${counted(number)} ${verdict}`).join(", ");
    const summary = [
      badge(problem ?? (verdicts.includes("pass") ? "pass" : verdicts[0])),
      html("span", { class: "id" }, sweep.title),
      html("span", { class: "aside" }, sweep.pattern ?? tally),
    ];
    const pageSize = Math.ceil(CELLS_OF_A_PAGE / sweep.facets[0].cells.flat().length);
    const build = () => [
      paged("facets", sweep.facets, pageSize, (facet) => facetTable(sweep, facet, cases)),
      html("p", { class: "caption" }, `${tally}. A dot is a pass. Click a cell to see its case.`),
    ];
    return panel("sweep", summary, build, problem ? index < 3 : sweeps.length === 1);
  }

  const click = ({ target }) => target.dataset.case && showCase(cases[target.dataset.case]);
  return sweeps.length > 0 && html("section", { id: "sweeps", click }, html("h2", {}, "Sweeps"), paged("card", entries, 20, draw));
}
