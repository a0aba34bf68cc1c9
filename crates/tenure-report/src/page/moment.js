// What was live at one moment, as a table and as a flame graph.

const FLAME_ROW = 22;
/** A narrower frame is left out. */
const LEAST_SHARE = 0.003;

function fillTable(table, live, total) {
  const rows = byLine(live), row = shareRow(total);
  table.replaceChildren(...rows.slice(0, MOST_ROWS).flatMap((it) => {
    const { line, parts } = it, isDivided = parts.some((part) => part.series.label);
    const describe = ({ label, series }) => [isDivided && swatch(series.colour), label || "the line itself"];
    return [
      row("line", it, !isDivided && swatch(parts[0].series.colour), ...lineText(line)),
      ...(parts.length > 1 || parts[0].label ? partRows(it, total, describe) : []),
    ];
  }));
  const rest = rows.slice(MOST_ROWS);
  if (rest.length) table.append(row("", { bytes: sumOf(rest) }, `in ${counted(rest.length, "other line")}`));
  if (!rows.length) table.append(element("tr", {}, element("td", { className: "faint" }, "Nothing.")));
}

/** Draws a node and all that it calls at full width, under its callers. A click on any of them zooms there. */
function fillFlame(box, caption, focus, matches) {
  const buttons = new Map();
  let height = 0;
  const add = (node, depth, left, width) => {
    const { label = "all", text = "all", style = "package" } = node.frame ?? {}, size = bytesText(node.bytes);
    const className = matches?.has(node.frame) ? "match" : style;
    const button = element("button", { className, ariaLabel: `${size}  ${text}` }, width > 0.03 && `${size} ${label}`);
    button.onpointerenter = button.onfocus = () => caption.replaceChildren(element("code", {}, button.ariaLabel));
    button.onclick = () => fillFlame(box, caption, node, matches).get(node).focus();
    Object.assign(button.style, { top: `${depth * FLAME_ROW}px`, left: `${left * 100}%`, width: `${width * 100}%` });
    buttons.set(node, button);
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
  box.replaceChildren(...buttons.values());
  box.style.height = `${height * FLAME_ROW}px`;
  caption.replaceChildren("Each frame is as wide as the memory under it. Click one to zoom.");
  return buttons;
}
