// The pieces that the page is made of. Users' text only ever becomes text nodes.

const MOST_ROWS = 60;
const MOST_PARTS = 8;

const $ = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sumOf = (items) => items.reduce((sum, it) => sum + it.bytes, 0);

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
function lineText({ file, line, source, function: name }) {
  source ??= name && `in ${name}`;
  const where = element("span", { className: "where", title: file ?? "" }, position(file, line));
  return [where, " ", source && element("code", {}, source)];
}

/** Makes the rows of a table of shares of a total. */
const shareRow = (total) => (className, { bytes, estimate }, ...what) =>
  element("tr", { className }, numberCell((estimate ? "~" : "") + bytesText(bytes)), numberCell(percent(bytes, total)), element("td", {}, ...what));

/** A line's larger parts, and one row for the rest. `describe` gives what follows a part's figures. */
function partRows({ bytes, parts }, total, describe) {
  const row = shareRow(total), shown = parts.slice(0, MOST_PARTS).filter((part) => part.bytes >= total / 200);
  const rest = { bytes: bytes - sumOf(shown) }, rows = shown.map((part, at) => row("part", part, ...describe(part, at)));
  return shown.length && rest.bytes >= total / 1000 ? [...rows, row("part", rest, "in other parts")] : rows;
}
