// What was live at one moment, as a table and as a flame graph. Users' text only ever becomes text nodes.

const MOST_ROWS = 60;
const MOST_PARTS = 8;
const FLAME_ROW = 22;
/** A narrower frame is left out. */
const LEAST_SHARE = 0.003;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

const numberCell = (text, tag = "td") => element(tag, { className: "number" }, text);
const percent = (bytes, total) => `${Math.round((100 * bytes) / total)}%`;

/** A line, or anything else with a file, a line and a source. */
function lineText({ file, line, source }) {
  const where = element("span", { className: "where", title: file ?? "" }, position(file, line));
  return [where, " ", source && element("code", {}, source)];
}

function fillTable(table, live, total) {
  const rows = byLine(live);
  const row = (className, bytes, ...what) =>
    element("tr", { className }, numberCell(bytesText(bytes)), numberCell(percent(bytes, total)), element("td", {}, ...what));
  table.replaceChildren(...rows.slice(0, MOST_ROWS).flatMap(({ line, bytes, parts }) => {
    const isDivided = parts.some((part) => part.series.label);
    const shown = parts.slice(0, MOST_PARTS).filter((part) => part.bytes >= total / 200);
    const partRow = ({ label, bytes, series }) => row("part", bytes, isDivided && swatch(series.colour), label || "the line itself");
    return [
      row("line", bytes, !isDivided && swatch(parts[0].series.colour), ...lineText(line)),
      ...(parts.length > 1 || parts[0].label ? shown.map(partRow) : []),
    ];
  }));
  const rest = rows.slice(MOST_ROWS);
  if (rest.length) table.append(row("", rest.reduce((sum, it) => sum + it.bytes, 0), `in ${rest.length} other lines`));
  if (!rows.length) table.append(element("tr", {}, element("td", { className: "faint" }, "Nothing.")));
}

/** Draws a node and all that it calls at full width, under its callers. A click on any of them zooms there. */
function fillFlame(box, caption, focus) {
  const buttons = [];
  let height = 0;
  const add = (node, depth, left, width) => {
    const { label = `all, ${bytesText(node.bytes)}`, text = "all", style = "package" } = node.frame ?? {};
    const button = element("button", { className: style + (node.matched ? "" : " unmatched") }, width > 0.03 && label);
    button.ariaLabel = `${bytesText(node.bytes)}  ${text}`;
    button.onpointerenter = button.onfocus = () => caption.replaceChildren(element("code", {}, button.ariaLabel));
    button.onclick = () => fillFlame(box, caption, node);
    Object.assign(button.style, { top: `${depth * FLAME_ROW}px`, left: `${left * 100}%`, width: `${width * 100}%` });
    buttons.push(button);
    height = Math.max(height, depth + 1);
  };
  const addAll = (node, depth, left) => {
    add(node, depth, left, node.bytes / focus.bytes);
    for (const child of largestFirst(node.children.values()).filter((it) => it.bytes / focus.bytes >= LEAST_SHARE)) {
      addAll(child, depth + 1, left);
      left += child.bytes / focus.bytes;
    }
  };
  const callers = [];
  for (let caller = focus.parent; caller; caller = caller.parent) callers.unshift(caller);
  callers.forEach((caller, depth) => add(caller, depth, 0, 1));
  if (focus.bytes) addAll(focus, callers.length, 0);
  box.replaceChildren(...buttons);
  box.style.height = `${height * FLAME_ROW}px`;
  caption.replaceChildren("Each frame is as wide as the memory under it. Click one to zoom.");
}
