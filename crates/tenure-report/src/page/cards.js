// The cards, which show the figures of the whole job or of one process.

/** Names stand between backticks. */
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));
const faint = (...parts) => element("div", { className: "faint" }, ...parts);
const scrolling = (...rows) => element("div", { className: "scroll" }, element("table", {}, ...rows));

/** A card with nothing in it is hidden. */
function fillCard(id, heading, ...parts) {
  $(id).hidden = !parts.some(Boolean);
  $(id).replaceChildren(element("h2", {}, heading), ...parts.filter(Boolean));
}

/** Pairs of a name and bytes, as one bar and its colours. */
function stacked(pairs) {
  const parts = pairs.map(([name, bytes], at) => ({ name, bytes, colour: COLOURS[at] ?? REST_COLOUR })), total = sumOf(parts);
  const piece = ({ bytes, colour }) => {
    const made = element("span");
    Object.assign(made.style, { background: colour, width: `${(100 * bytes) / total}%` });
    return made;
  };
  return [element("div", { className: "stacked" }, ...parts.map(piece)), parts.filter((it) => it.bytes >= total / 1000)];
}

function fillHeading({ figures }) {
  const { file, allocations, steps, processes, seconds, refusal } = figures;
  document.title = `${file}: where the memory went`;
  $("facts").textContent = [
    file,
    (allocations || !figures.resident.length) && counted(allocations, "allocation"),
    steps && counted(steps, "step"),
    processes.length > 1 && `${processes.length} processes`,
    seconds !== null && `${seconds.toFixed(1)} s`,
  ].filter(Boolean).join(" · ");
  $("verdict").replaceChildren(...withCode(figures.verdict));
  $("alerts").replaceChildren(...[
    !figures.complete && [`Incomplete: ${figures.ending}.`],
    refusal && [`Out of ${refusal.place} memory: ${bytesText(refusal.bytes)} was refused to `, ...lineText(refusal)],
    ...figures.warnings.map((warning) => [warning]),
  ].filter(Boolean).map((parts) => element("p", {}, ...parts)));
}

function fillTotal({ figures, process }) {
  const { job_bytes, machines, peak_live_bytes, place, roles } = figures;
  const heading = job_bytes === null ? "The peak" : process === null ? "The job's total" : "This process's total";
  const [bar, parts] = roles ? stacked(Object.entries(roles)) : [];
  fillCard("total", heading,
    element("p", { className: "figure" }, bytesText(job_bytes ?? peak_live_bytes)),
    ...(machines.length > 1 ? machines : []).map((it) => faint(`${bytesText(it.job_bytes)} on ${it.name ?? "an unknown machine"}`)),
    roles && faint(`The tensors${place === "host" ? "" : ` on ${place}`}, at their peak`),
    bar,
    roles && element("ul", { className: "legend" }, ...parts.map((it) => element("li", {}, swatch(it.colour), `${it.name} ${bytesText(it.bytes)}`))));
}

function fillHints({ figures, suggestions }) {
  const row = (hint) => element("tr", {},
    numberCell(`to ${bytesText(hint.predicted_bytes)}`),
    element("td", {}, ...withCode(hint.text), hint.reaches === false && " That alone is not enough.", hint.file && faint(...lineText(hint))));
  const heading = figures.target_bytes ? `To fit in ${bytesText(figures.target_bytes)}` : "What would help";
  fillCard("hints", heading, suggestions.length > 0 && scrolling(...suggestions.slice(0, MOST_ROWS).map(row)));
}

function fillAgainst({ figures: { against } }) {
  const row = (it) => element("tr", {},
    element("td", { className: `number ${it.change_bytes > 0 ? "grew" : "shrank"}` }, (it.change_bytes > 0 ? "+" : "−") + bytesText(Math.abs(it.change_bytes))),
    element("td", {}, ...lineText(it), faint(`from ${bytesText(it.old_bytes)} to ${bytesText(it.bytes)}`)));
  const isTelling = (it) => Math.abs(it.change_bytes) > Math.max(against.bytes, against.old_bytes) / 1000;
  const heading = against ? `Against ${against.file}: from ${bytesText(against.old_bytes)} to ${bytesText(against.bytes)}` : "";
  fillCard("against", heading, against && scrolling(...against.lines.filter(isTelling).slice(0, MOST_ROWS).map(row)));
}

function fillLeaks({ figures: { leaks }, growth }) {
  const row = (leak) => element("tr", {},
    numberCell((leak.estimate ? "~" : "") + bytesText(leak.bytes)),
    element("td", {}, ...lineText(leak),
      leak.bytes_per_step !== null && faint(`${bytesText(leak.bytes_per_step)} a step`),
      leak.held_by.length > 0 && faint("held by ", element("code", {}, leak.held_by.join(", "))),
      leak.stored_at && faint("stored at ", ...lineText(leak.stored_at))));
  fillCard("leaks", "Growing from step to step", leaks.length ? scrolling(...leaks.slice(0, MOST_ROWS).map(row)) : faint(growth));
}

function fillResident({ figures, rss_parts, resident_labels }) {
  const { rss, processes, resident, resident_bytes, resident_pid } = figures;
  if (!rss) return fillCard("resident", "");
  const total = resident_bytes ?? rss.bytes, row = shareRow(total);
  const shown = resident.slice(0, MOST_ROWS).filter((line) => line.bytes >= total / 200), rest = resident.slice(shown.length);
  const rows = shown.flatMap((line, at) => [row("line", line, ...lineText(line)), ...partRows(line, total, (_, part) => [resident_labels[at][part]])]);
  if (rest.length) rows.push(row("", { bytes: sumOf(rest) }, `in ${counted(rest.length, "other line")}`));
  const [bar, parts] = stacked(rss_parts);
  const note = `~ marks an estimate, from samples. RSS also counts ${bytesText(rss.file_bytes)} of mapped files, which the kernel can take back.`;
  const contents = element("div", {}, bar,
    element("table", {}, ...parts.map((it) => row("", it, swatch(it.colour), it.name))),
    resident.length > 0 && element("p", { className: "note" }, note));
  const process = processes.length > 1 ? `, in process ${resident_pid ?? rss.pid}` : "";
  fillCard("resident", `${resident.length ? "Memory" : "RSS"} at its highest: ${bytesText(total)}${process}`,
    element("div", { className: "panes" }, rows.length > 0 && scrolling(...rows), contents));
}

/** `choose` gets the index of a scope. */
function fillProcesses(choose) {
  const { processes, machines } = data.scopes[0].figures;
  const row = ({ pid, role, machine, command, complete, ending, peak_live_bytes, peak, resident, resident_bytes, rss }, index) => {
    const first = resident.find((line) => line.file) ?? peak[0];
    const scope = data.scopes.findIndex((it) => it.process === index), name = `${role} (${pid})`;
    const facts = [machines.length > 1 && machine, first ? position(first.file, first.line) : command, !complete && ending];
    return element("tr", { title: command },
      element("td", {}, scope < 0 ? name : element("button", { onclick: () => choose(scope) }, name), faint(facts.filter(Boolean).join(" · "))),
      numberCell(bytesText(peak_live_bytes)),
      numberCell(bytesText(rss?.bytes ?? resident_bytes ?? 0)));
  };
  const headings = element("tr", {}, element("th"), numberCell("tensors", "th"), numberCell("peak RSS", "th"));
  fillCard("processes", "Processes", processes.length > 1 && scrolling(headings, ...processes.map(row)));
}
