// The data, and what is worked out from it. Nothing here touches the page.

const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#3f7fd0", "#ee9433", "#3aa982", "#d9596a", "#9270cf", "#4fb8d3", "#c9b238", "#d77fb9"];
const REST_COLOUR = "#a9b0bc";

function bytesText(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power ? (value < 10 ? 2 : 1) : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** A time, with enough digits to tell apart two that differ by `step`. */
function timeText(time, step) {
  if (!data.has_clock) return Math.round(time).toLocaleString("en");
  const [unit, name] = step >= 36e8 ? [36e8, "h"] : step >= 6e7 ? [6e7, "min"] : [1e6, "s"];
  return `${(time / unit).toFixed(Math.max(0, Math.ceil(-Math.log10(step / unit) - 1e-9)))} ${name}`;
}

const ownFiles = [...new Set(data.frames.filter((frame) => frame[5]).map((frame) => frame[2]))];
const shortNames = new Map();

/** With as much of the path as tells it from the user's other files. */
function position(file, line) {
  if (!file) return "no line of yours";
  const shorten = () => {
    const folders = file.split("/"), tails = folders.map((_, at) => folders.slice(-at - 1).join("/"));
    return tails.find((tail) => ownFiles.every((other) => other === file || !`/${other}`.endsWith(`/${tail}`))) ?? file;
  };
  return entry(shortNames, file, shorten) + (line ? `:${line}` : "");
}

const frames = data.frames.map(([kind, name, file, line, detail, isOwn]) => {
  const where = file && position(file, line);
  const module = detail ? `${detail.split(".").slice(-2).join(".")} (${name})` : name;
  return {
    file, line, isOwn,
    source: isOwn ? detail || `in ${name}` : "",
    style: isOwn ? "own" : { Module: "module", Backward: "backward" }[kind] ?? "package",
    isPackage: ["Python", "Package", "Native"].includes(kind) && !isOwn,
    label: kind === "Module" ? module : isOwn ? `${where} ${detail || name}` : `${name} ${where}`,
    names: [name, kind === "Module" && detail].filter(Boolean).map((it) => it.toLowerCase()),
    text: [file && `${file}:${line}`, name, detail].filter(Boolean).join("  "),
  };
});

/** For each stack: the innermost line that is the user's, as one object for each file and line. */
const NO_LINE = { file: null, source: "" };
const lineOf = [NO_LINE];
const lines = new Map();
for (const [caller, index] of data.stacks) {
  const frame = frames[index], key = frame.isOwn && `${frame.line || frame.source} ${frame.file}`;
  if (key && !lines.has(key)) lines.set(key, frame);
  lineOf.push(key ? lines.get(key) : lineOf[caller]);
}

/** The frames that a query finds, and for each stack whether it has one. A function's name does not find its callers' source. */
function search(query) {
  const isNamed = (frame) => frame.names.some((name) => name === query || name.endsWith(`.${query}`));
  const named = frames.filter(isNamed);
  const found = new Set(named.length ? named : frames.filter((frame) => frame.text.toLowerCase().includes(query)));
  const stacks = [false];
  for (const [caller, frame] of data.stacks) stacks.push(stacks[caller] || found.has(frames[frame]));
  return { frames: found, finds: (site) => stacks[site.stack] || (!named.length && site.label.toLowerCase().includes(query)) };
}

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

const highest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const largestFirst = (items) => [...items].sort((a, b) => b.bytes - a.bytes);

/** One place of one process, or of all. */
class View {
  constructor({ sites, moments, rss, steps, end }, showsImports) {
    Object.assign(this, { moments, steps, end, hidden: [] });
    this.sites = sites.map(([stack, label, isImport]) => ({ stack, label: data.labels[label], line: lineOf[stack], isImport }));
    this.times = moments.map((moment) => moment[0]);
    const [work, imports] = this.sums((site) => Number(site.isImport), 2);
    // A job that does little but import has nothing else to show.
    this.hasImports = Math.min(highest(imports), highest(work)) >= 2 ** 20;
    if (this.hasImports && !showsImports) this.hidden = imports;
    this.totals = this.sums(() => 0, 1)[0];
    this.peak = this.totals.reduce((best, total, index) => (total >= this.totals[best] ? index : best), 0);
    this.first = Math.max(0, this.totals.findIndex((bytes) => bytes > this.totals[this.peak] / 50));
    const own = rss.map(([time, bytes]) => [time, bytes - (this.hidden[this.momentAt(time)] ?? 0)]);
    const base = showsImports ? 0 : own.findLast(([time]) => time < this.times[this.first])?.[1] ?? 0;
    this.rss = own.map(([time, bytes]) => [time, Math.max(0, bytes - base)]);
    this.chooseSeries();
  }

  eachChange(moment, visit) {
    const row = this.moments[moment];
    for (let at = 1; at < row.length; at += 2) {
      if (!(this.hidden.length && this.sites[row[at]].isImport)) visit(row[at], row[at + 1]);
    }
  }

  /** For each of so many groups of sites, its bytes at each moment. */
  sums(groupOf, count) {
    const groups = this.sites.map(groupOf), now = new Float64Array(count);
    const sums = Array.from(now, () => new Float64Array(this.moments.length));
    this.moments.forEach((_, moment) => {
      this.eachChange(moment, (site, bytes) => (now[groups[site]] += bytes));
      now.forEach((bytes, group) => (sums[group][moment] = bytes));
    });
    return sums;
  }

  /** The sites that hold memory at a moment, each with its bytes. */
  liveAt(moment) {
    const now = new Float64Array(this.sites.length);
    for (let index = 0; index <= Math.min(moment, this.moments.length - 1); index++) {
      this.eachChange(index, (site, bytes) => (now[site] += bytes));
    }
    return this.sites.map((site, index) => ({ ...site, bytes: now[index] })).filter((site) => site.bytes > 0);
  }

  /** A colour for each of the lines that ever hold the most. One that holds nearly all is shown by its parts. */
  chooseSeries() {
    const [first] = byLine(this.liveAt(this.peak));
    const divided = first?.bytes > 0.6 * this.totals[this.peak] && first.parts.length > 1 ? first.line : null;
    const all = new Map();
    for (const site of this.sites) {
      const { line } = site, label = line === divided ? site.label : "";
      const name = [(line.file || !label) && position(line.file, line.line), label].filter(Boolean).join(" · ");
      const make = () => ({ name, line, label, now: 0, bytes: 0, colour: REST_COLOUR });
      site.series = entry(entry(all, line, () => new Map()), label, make);
    }
    this.moments.forEach((_, moment) => {
      this.eachChange(moment, (site, bytes) => (this.sites[site].series.now += bytes));
      this.eachChange(moment, (site) => {
        const { series } = this.sites[site];
        series.bytes = Math.max(series.bytes, series.now);
      });
    });
    const ranked = largestFirst([...all.values()].flatMap((parts) => [...parts.values()]));
    const named = ranked.slice(0, COLOURS.length).filter((it) => it.bytes >= this.totals[this.peak] / 200);
    named.forEach((series, index) => (series.colour = COLOURS[index]));
    const sums = this.sums((site) => (named.indexOf(site.series) + named.length + 1) % (named.length + 1), named.length + 1);
    const layers = named.map(({ name, colour }, index) => ({ name, colour, sums: sums[index] }));
    // The steadiest lie at the bottom, where nothing bends them.
    const unrest = ({ sums }) => sums.reduce((sum, bytes, at) => sum + Math.abs(bytes - (sums[at - 1] ?? 0)), 0);
    this.layers = layers.map((layer) => [unrest(layer), layer]).sort((a, b) => a[0] - b[0]).map((it) => it[1]);
    if (ranked.length > named.length) this.layers.push({ name: "the rest", colour: REST_COLOUR, sums: sums.at(-1) });
  }

  /** The last moment that is no later than a time, or -1. */
  momentAt(time) {
    let [low, high] = [0, this.times.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.times[middle] <= time) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  /** The highest state that the memory is in between two times, or -1. */
  highestIn(from, to) {
    let best = this.momentAt(from);
    for (let index = best + 1; this.times[index] <= to; index++) {
      if (best < 0 || this.totals[index] >= this.totals[best]) best = index;
    }
    return best;
  }

  /** Each layer's mean bytes between two times. */
  meanIn(layers, from, to) {
    const means = layers.map(() => 0);
    for (let index = Math.max(0, this.momentAt(from)); this.times[index] < to; index++) {
      const share = (Math.min(to, this.times[index + 1] ?? Infinity) - Math.max(from, this.times[index])) / (to - from);
      layers.forEach(({ sums }, layer) => (means[layer] += share * sums[index]));
    }
    return means;
  }
}

/** Live sites by the user's line, and under each by its label. */
function byLine(live) {
  const rows = new Map();
  for (const { line, label, bytes, series } of live) {
    const row = entry(rows, line, () => ({ line, bytes: 0, parts: new Map() }));
    row.bytes += bytes;
    entry(row.parts, label, () => ({ label, series, bytes: 0 })).bytes += bytes;
  }
  return largestFirst(rows.values()).map((row) => ({ ...row, parts: largestFirst(row.parts.values()) }));
}

/** Live sites as a tree of calls. A stack's last frame is always in it. */
function callTree(live, isShown) {
  const node = (frame, parent) => ({ frame, parent, bytes: 0, children: new Map() });
  const root = node(null, null);
  for (const { stack, bytes } of live) {
    const path = [];
    for (let at = stack; at > 0; at = data.stacks[at - 1][0]) {
      const frame = frames[data.stacks[at - 1][1]];
      if (isShown(frame) || at === stack) path.push(frame);
    }
    const count = (at) => Object.assign(at, { bytes: at.bytes + bytes });
    path.reduceRight((at, frame) => count(entry(at.children, frame, () => node(frame, at))), count(root));
  }
  return root;
}
