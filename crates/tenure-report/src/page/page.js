// Fills the page in, and connects its controls.

const $ = (id) => document.getElementById(id);
const { figures } = data;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const chart = new Chart($("chart"), showMoment, (showsAll) => ($("zoom-all").disabled = $("zoom-out").disabled = showsAll));
const views = new Map();
/** For each stack, whether the search finds it. Null if there is no search. */
let matches = null;
const isMatch = (site) => !matches || matches[site.stack] || site.label.toLowerCase().includes($("search").value.trim().toLowerCase());

function showView() {
  const source = data.views[$("view").value] ?? { sites: [], moments: [], rss: [], process: null };
  chart.show(entry(views, source, () => new View(source)), source.process === null);
  chart.mark(chart.view.peak);
  showSearch();
}

function showSearch() {
  const { view } = chart, query = $("search").value.trim();
  matches = query ? matchingStacks(query) : null;
  const [found, rest] = matches ? view.sums((site) => (isMatch(site) ? 0 : 1), 2) : [];
  chart.layers = matches
    ? [{ name: `with “${query}”`, colour: COLOURS[0], sums: found }, { name: "the rest", colour: REST_COLOUR, sums: rest }]
    : view.layers;
  $("legend").replaceChildren(...chart.layers.map(({ name, colour }) => element("li", {}, swatch(colour), name)));
  if (view.rss.length) $("legend").append(element("li", {}, "- - RSS"));
  showMoment(chart.moment, chart.marker);
}

function showMoment(moment, time) {
  chart.mark(moment, time);
  const { view } = chart, total = view.totals[moment] ?? 0;
  const live = view.liveAt(moment).map((site) => ({ ...site, matches: isMatch(site) }));
  const found = live.filter((site) => site.matches), tree = callTree(live, $("packages").checked);
  const when = `${data.has_clock ? "" : "event "}${timeText(chart.marker, 1000)}`;
  const share = matches ? `, of which ${bytesText(tree.matched)} found` : "";
  $("moment").textContent = `${moment === view.peak ? `The peak, at ${when}` : `At ${when}`}: ${bytesText(total)} live${share}`;
  fillTable($("live"), found, total);
  fillFlame($("flame"), $("frame"), tree);
}

function fillHeading() {
  const { file, allocations, steps, processes, seconds, refusal } = figures;
  document.title = `${file}: where the memory went`;
  $("facts").textContent = [
    file,
    counted(allocations, "allocation"),
    steps && counted(steps, "step"),
    processes.length > 1 && `${processes.length} processes`,
    seconds !== null && `${seconds.toFixed(1)} s`,
  ].filter(Boolean).join(" · ");
  const alert = (...parts) => $("alerts").append(element("p", {}, ...parts));
  if (!figures.complete) alert(`Incomplete: ${figures.ending}.`);
  if (refusal) alert(`Out of ${refusal.place} memory: ${bytesText(refusal.bytes)} was refused to `, ...lineText(refusal));
  figures.warnings.forEach((warning) => alert(warning));
}

function fillViews() {
  const name = ({ process, place }) => {
    const { role, pid } = figures.processes[process] ?? {};
    return [figures.processes.length > 1 && (role ? `${role} (${pid})` : "all processes"), place].filter(Boolean).join(", ");
  };
  $("view").append(...data.views.map((view, value) => element("option", { value }, name(view))));
  $("view").value = data.views.findIndex((view) => view.place === figures.place);
  $("view").hidden = data.views.length < 2;
}

function fillLeaks() {
  const rate = (leak) => leak.bytes_per_step !== null && element("span", { className: "faint" }, ` ${bytesText(leak.bytes_per_step)} a step`);
  const row = (leak) => element("tr", {}, numberCell(bytesText(leak.bytes)), element("td", {}, ...lineText(leak), rate(leak)));
  $("leaks").append(...figures.leaks.slice(0, MOST_ROWS).map(row));
  if (!figures.leaks.length) $("leaks").append(element("tr", {}, element("td", { className: "faint" }, "Nothing does.")));
}

function fillRss() {
  const { rss, processes } = figures;
  if (($("rss").hidden = !rss)) return;
  const parts = data.rss_parts.map(([name, bytes], at) => ({ name, bytes, colour: COLOURS[at] })).filter((it) => it.bytes);
  const piece = ({ bytes, colour }) => {
    const made = element("span");
    Object.assign(made.style, { background: colour, width: `${(100 * bytes) / rss.bytes}%` });
    return made;
  };
  const row = ({ name, bytes, colour }) =>
    element("tr", {}, numberCell(bytesText(bytes)), numberCell(percent(bytes, rss.bytes)), element("td", {}, swatch(colour), name));
  $("rss").append(
    element("h2", {}, `RSS at its highest: ${bytesText(rss.bytes)}${processes.length > 1 ? `, in process ${rss.pid}` : ""}`),
    element("div", { className: "stacked" }, ...parts.map(piece)),
    element("table", {}, ...parts.map(row)),
  );
}

function fillHints() {
  $("hints").hidden = !figures.hints.length;
  for (const hint of figures.hints.slice(0, MOST_ROWS)) {
    const text = hint.text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));
    $("hints").append(element("p", {}, ...(hint.file ? [...lineText(hint), element("br")] : []), ...text));
  }
}

function fillProcesses() {
  $("processes").hidden = figures.processes.length < 2;
  const row = ({ pid, role, command, complete, ending, peak_live_bytes, peak: [first], rss }, index) => {
    const view = data.views.findIndex((it) => it.process === index), name = `${role} (${pid})`;
    const onclick = () => {
      $("view").value = view;
      showView();
      $("chart").scrollIntoView({ block: "center" });
    };
    return element("tr", { title: command },
      element("td", {}, view < 0 ? name : element("button", { onclick }, name)),
      numberCell(bytesText(peak_live_bytes)),
      numberCell(rss && bytesText(rss.bytes)),
      element("td", {}, first && position(first.file, first.line), !complete && element("div", { className: "faint" }, ending)));
  };
  const headings = [element("th"), numberCell("peak live", "th"), numberCell("peak RSS", "th"), element("th", {}, "first line")];
  const table = element("table", {}, element("tr", {}, ...headings), ...figures.processes.map(row));
  $("processes").append(element("div", { className: "scroll" }, table));
}

$("view").onchange = showView;
$("search").oninput = showSearch;
$("packages").onchange = () => showMoment(chart.moment, chart.marker);
$("to-peak").onclick = () => showMoment(chart.view.peak);
$("zoom-in").onclick = () => chart.scale(1 / 3);
$("zoom-out").onclick = () => chart.scale(3);
$("zoom-all").onclick = () => chart.zoom(0, Infinity);
[fillHeading, fillViews, fillLeaks, fillRss, fillHints, fillProcesses, showView].forEach((fill) => fill());
