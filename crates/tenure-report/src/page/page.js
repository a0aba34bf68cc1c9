// Connects the controls.

const WHOLE = "all memory";
const chart = new Chart($("chart"), showMoment);
/** What the search has found. Null if there is none. */
let found = null;

const scope = () => data.scopes[$("scope").value];
const options = (names) => names.map((name, value) => element("option", { value }, name));

/** The whole job, or one process. */
function showScope() {
  const { figures, views } = scope();
  [fillHeading, fillTotal, fillHints, fillAgainst, fillLeaks, fillResident].forEach((fill) => fill(scope()));
  $("view").replaceChildren(...options(views.map(({ place }) => (place === "host" ? "tensors" : place))));
  const opening = figures.place === "host" && views.some((view) => view.place === WHOLE) ? WHOLE : figures.place;
  $("view").value = views.findIndex((view) => view.place === opening);
  $("view").hidden = views.length < 2;
  showPlace();
}

function showPlace() {
  loadView();
  chart.showAll();
  if (scope().is_unfinished) chart.toEnd();
  else chart.toPeak();
}

function loadView() {
  const source = scope().views[$("view").value] ?? { sites: [], moments: [], rss: [], steps: [], end: 0 };
  chart.view = new View(source, $("imports").checked);
  $("imports").parentElement.hidden = !chart.view.hasImports;
  showLayers();
}

function showLayers() {
  const { view } = chart, query = $("search").value.trim();
  found = query ? search(query.toLowerCase()) : null;
  const [sums, rest] = found ? view.sums((site) => (found.finds(site) ? 0 : 1), 2) : [];
  chart.layers = found
    ? [{ name: `with “${query}”`, colour: COLOURS[0], sums }, { name: "the rest", colour: REST_COLOUR, sums: rest }]
    : view.layers;
  const keys = [view.rss.length > 0 && ($("imports").checked ? "- - RSS, less files" : "- - the rise in RSS"), view.steps.length > 0 && "| a step ends"];
  $("legend").replaceChildren(
    ...chart.layers.map(({ name, colour }) => element("li", {}, swatch(colour), name)),
    ...keys.filter(Boolean).map((key) => element("li", {}, key)));
}

function showMoment() {
  const { view, moment, marker } = chart, total = view.totals[moment] ?? 0;
  const live = view.liveAt(moment).filter((site) => !found || found.finds(site));
  const step = view.steps.find(([time]) => time >= marker)?.[1];
  const name = marker >= view.end && scope().is_unfinished ? "The end, at" : moment === view.peak ? "The peak, at" : "At";
  $("moment").textContent = [
    `${name} ${data.has_clock ? "" : "event "}${timeText(marker, 1000)}${step ? `, in step ${step}` : ""}: ${bytesText(total)} live`,
    found && `of which ${bytesText(sumOf(live))} found`,
    view.hidden[moment] > 0 && `besides ${bytesText(view.hidden[moment])} of imports`,
  ].filter(Boolean).join(", ");
  fillTable($("live"), live, found ? sumOf(live) : total);
  const isShown = (frame) => $("packages").checked || !frame.isPackage || found?.frames.has(frame);
  fillFlame($("flame"), $("frame"), callTree(live, isShown), found?.frames);
}

/** After a change that leaves the marker and the view where they are. */
const redraw = (change) => () => (change(), chart.draw(), showMoment());

$("scope").onchange = showScope;
$("view").onchange = showPlace;
$("imports").onchange = redraw(loadView);
$("search").oninput = redraw(showLayers);
$("packages").onchange = showMoment;
$("to-start").onclick = () => chart.toStart();
$("to-peak").onclick = () => chart.toPeak();
$("to-end").onclick = () => chart.toEnd();
$("zoom-in").onclick = () => chart.scale(1 / 3);
$("zoom-out").onclick = () => chart.scale(3);
$("zoom-all").onclick = () => chart.showAll();

$("scope").append(...options(data.scopes.map(({ process }) => {
  const { role, pid } = data.scopes[0].figures.processes[process] ?? {};
  return role ? `${role} (${pid})` : "all processes";
})));
$("scope").hidden = data.scopes.length < 2;
fillProcesses((index) => {
  $("scope").value = index;
  showScope();
  $("scope").focus();
});
showScope();
