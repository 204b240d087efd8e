// One case: a row that opens on its findings, figures and checks.

const FINDINGS_OF_A_PAGE = 6;
const MOST_CHECKS_OPEN = 12;
const MOST_TAGS = 4;

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return known.length > 0 && html("dl", {}, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function findingView({ code, severity, message, likewise, location, source, node, edge, worst, hint }) {
  return html("div", { class: `finding ${severity}` },
    html("p", {}, html("code", { class: "code" }, `${severity}[${code}]`), " ", html("strong", {}, message)),
    facts([
      ["also", likewise && html("p", { class: "names" }, "for the gradient of ", html("code", {}, likewise.join(", ")))],
      ["at", location && [
        html("code", {}, location),
        source && html("pre", {}, source[0], html("mark", {}, source[1]), source[2]),
      ]],
      ["node", node && html("code", {}, node)],
      ["edge", edge],
      ["values", worst && table("numbers", ...worst)],
      ["hint", hint && html("span", { class: "lines" }, hint.join("\n"))],
    ]));
}

function figureTitle({ input, output }) {
  if (input) return ["The gradient of ", html("code", {}, input)];
  return output && output !== "output" ? ["The output ", html("code", {}, output)] : "The output";
}

function figureView(figure) {
  const { kind, edge, sides, picture, curve } = figure;
  return html("div", { class: "figures" },
    html("h4", {}, figureTitle(figure), html("span", { class: "aside" }, ` in the ${kind} check`, edge && ` (${edge})`)),
    picture && heatMaps(picture, sides),
    stepChart(curve));
}

function commandView(command) {
  const text = html("pre", {}, command);
  async function copy({ target }) {
    getSelection().selectAllChildren(text); // It stays selected where the clipboard is out of reach.
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    target.textContent = copied ? "Copied" : "Selected";
  }
  return html("div", { class: "command" }, text, html("button", { type: "button", click: copy }, "Copy"));
}

function caseContent({ reason, weights, chosen = [], findings = [], figures = [], profile = [], checks = [], undrawn, caller, repro, repeat }) {
  const checkRows = () => checks.map(([verdict, ...cells]) => [badge(verdict), ...cells]);
  return [
    facts([["reason", reason], ["weights", weights], ...chosen.map(([name, how]) => ["chosen", [html("code", {}, name), `: ${how}`]])]),
    findings.length > 0 && paged("findings", findings, FINDINGS_OF_A_PAGE, findingView),
    figures.map(figureView),
    profile.length > 0 && depthChart(profile),
    undrawn && html("p", { class: "caption" }, "To keep this file small, it holds no figures for this case. Repeat it alone to see them."),
    checks.length > 0 && panel("checks", `Checks (${counted(checks.length)})`,
      () => table("evidence", ["verdict", "kind", "of", "evidence"], checkRows()), !findings.length && checks.length <= MOST_CHECKS_OPEN),
    facts([["caller", caller], ["repro", repro && html("code", {}, repro)], ["repeat", repeat && commandView(repeat)]]),
  ];
}

function caseView(result, open) {
  const codes = new Map((result.findings ?? []).map(({ code, severity }) => [code, severity]));
  const summary = [
    badge(result.verdict),
    html("span", { class: "id" }, result.id),
    [...codes].slice(0, MOST_TAGS).map(([code, severity]) => html("span", { class: `tag ${severity}` }, code)),
    html("span", { class: "aside time" }, result.time),
  ];
  return panel("case", summary, () => caseContent(result), open);
}

function searchText({ id, reason, findings = [] }) {
  const words = findings.flatMap(({ code, message, node, likewise = [] }) => [code, message, node, ...likewise]);
  return [id, reason, ...words].join("\n").toLowerCase();
}
