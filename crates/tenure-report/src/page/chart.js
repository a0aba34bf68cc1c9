// Memory over time, on a canvas.

const MARGIN = { left: 62, right: 8, top: 20, bottom: 22 };
/** A pointer that moves further than this many pixels drags. */
const DRAG = 6;
const STEP_GAP = 5;

class Chart {
  /** `onSelect` is called when the marker has moved. */
  constructor(canvas, onSelect) {
    Object.assign(this, { canvas, onSelect, drag: null });
    const xOf = (event) => event.clientX - canvas.getBoundingClientRect().left;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = [xOf(event), xOf(event)];
    };
    canvas.onpointermove = (event) => {
      const moment = this.momentNear(xOf(event));
      canvas.title = moment < 0 ? "" : `${bytesText(this.view.totals[moment])} live`;
      if (!this.drag) return;
      this.drag[1] = xOf(event);
      this.draw();
    };
    canvas.onpointerup = (event) => {
      if (!this.drag) return;
      const [from, to] = [this.drag[0], xOf(event)].sort((a, b) => a - b);
      this.drag = null;
      if (to - from > DRAG) this.zoom(this.timeAt(from), this.timeAt(to));
      else this.mark(Math.max(0, this.momentNear(to)), this.timeAt(to));
    };
    canvas.onpointercancel = () => {
      this.drag = null;
      this.draw();
    };
    canvas.ondblclick = () => this.showAll();
    canvas.onkeydown = (event) => {
      const move = (way) => (event.shiftKey ? this.moveByStep(way) : this.moveByMoment(way));
      const action = {
        ArrowLeft: () => move(-1), ArrowRight: () => move(1), PageUp: () => this.moveByStep(-1), PageDown: () => this.moveByStep(1),
        Home: () => this.toStart(), p: () => this.toPeak(), P: () => this.toPeak(), End: () => this.toEnd(),
        "+": () => this.scale(1 / 3), "-": () => this.scale(3),
      }[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  /** The view that the page opens with. It leaves out the time before the work, such as the imports'. */
  showAll() {
    const first = this.view.times[this.view.first] ?? 0, margin = (this.view.end - first) / 50;
    this.setSpan(first - margin, this.view.end + margin);
  }

  /** A moment lasts until the next. `time` is where in it the marker goes. The view follows a marker that leaves it. */
  mark(moment, time) {
    const { times } = this.view, start = times[moment] ?? 0;
    Object.assign(this, { moment, marker: time > start && !(time >= times[moment + 1]) ? time : start });
    const span = this.to - this.from;
    if (this.marker < this.from || this.marker > this.to) this.setSpan(this.marker - span / 2, this.marker + span / 2);
    else this.draw();
    this.onSelect();
  }

  markTime(time) {
    this.mark(Math.max(0, this.view.momentAt(time)), time);
  }

  toStart() {
    this.mark(this.view.first);
  }

  toPeak() {
    this.mark(this.view.peak);
  }

  toEnd() {
    this.markTime(this.view.end);
  }

  /** Moments at which only hidden sites change are passed over. */
  moveByMoment(way) {
    const { totals, times } = this.view;
    let next = this.moment + way;
    while (totals[next] === totals[this.moment]) next += way;
    // The view stays, if the moment lasts into it.
    if (next in times) this.mark(next, this.from);
  }

  /** To the end of a step. Where none is marked, a twentieth of the view stands for one. */
  moveByStep(way) {
    const ends = this.view.steps.map(([time]) => time), { marker } = this;
    const next = way > 0 ? ends.find((time) => time > marker) : ends.findLast((time) => time < marker);
    if (next) this.markTime(next);
    else if (!ends.length) this.markTime(Math.min(this.view.end, marker + (way * (this.to - this.from)) / 20));
  }

  setSpan(from, to) {
    const end = Math.max(data.duration * 1.02, 10), span = Math.min(end, Math.max(to - from, 10));
    this.from = Math.max(0, Math.min(from, end - span));
    this.to = this.from + span;
    this.draw();
  }

  /** A marker that is left outside moves to the highest moment inside. */
  zoom(from, to) {
    this.setSpan(from, to);
    if (this.marker < this.from || this.marker > this.to) this.mark(Math.max(0, this.view.highestIn(this.from, this.to)), this.from);
  }

  /** Around the marker. */
  scale(factor) {
    const half = ((this.to - this.from) * factor) / 2;
    this.zoom(this.marker - half, this.marker + half);
  }

  get width() {
    return Math.max(1, this.canvas.clientWidth - MARGIN.left - MARGIN.right);
  }

  timeAt(x) {
    return this.from + ((x - MARGIN.left) / this.width) * (this.to - this.from);
  }

  xAt(time) {
    return MARGIN.left + ((time - this.from) / (this.to - this.from)) * this.width;
  }

  /** A spike is thinner than a finger, so the highest moment nearby is taken. */
  momentNear(x) {
    return this.view.highestIn(this.timeAt(x - 2), this.timeAt(x + 2));
  }

  draw() {
    const { canvas, view } = this, ratio = devicePixelRatio;
    if (!view || !canvas.clientWidth) return;
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
    const pen = canvas.getContext("2d"), bottom = canvas.clientHeight - MARGIN.bottom;
    pen.scale(ratio, ratio);
    pen.font = "12px system-ui, sans-serif";
    const xs = Array.from({ length: Math.floor(this.width * ratio) }, (_, at) => (Math.round(MARGIN.left * ratio) + at) / ratio);
    const moments = xs.map((x) => view.highestIn(this.timeAt(x), this.timeAt(x + 1 / ratio)));
    const rss = view.rss.filter(([time], at) => time <= this.to && !(view.rss[at + 1]?.[0] < this.from));
    const live = highest(moments.map((moment) => view.totals[moment] ?? 0));
    // RSS gets some room, but must not flatten the blocks.
    const most = Math.max(1024, live, Math.min(1.3 * live, highest(rss.map((it) => it[1]))));
    const yAt = (bytes) => bottom - (bytes / most) * (bottom - MARGIN.top);
    const ink = getComputedStyle(canvas).color;

    this.drawAxes(pen, ink, most, yAt);
    const drawColumn = (x, heights) => heights.reduce((below, bytes, layer) => {
      pen.fillStyle = this.layers[layer].colour;
      pen.fillRect(x, Math.round(yAt(below + bytes)), 1 / ratio, Math.round(yAt(below)) - Math.round(yAt(below + bytes)));
      return below + bytes;
    }, 0);
    xs.forEach((x, at) => {
      const [from, to] = [this.timeAt(x), this.timeAt(x + 1 / ratio)];
      if (from > view.end) return;
      // A column spans many moments. The highest is pale, so that it does not seem to last.
      pen.globalAlpha = 0.3;
      drawColumn(x, this.layers.map(({ sums }) => sums[moments[at]] ?? 0));
      pen.globalAlpha = 1;
      drawColumn(x, view.meanIn(this.layers, from, to));
    });
    pen.strokeStyle = pen.fillStyle = ink;
    this.drawRss(pen, rss, yAt);
    this.drawSteps(pen, bottom);
    this.drawMarker(pen, bottom);
  }

  drawAxes(pen, ink, most, yAt) {
    const label = (text, x, y, align) => {
      Object.assign(pen, { globalAlpha: 0.7, textAlign: align, fillStyle: ink });
      pen.fillText(text, x, y);
    };
    const byteStep = 2 ** Math.ceil(Math.log2(most / 6));
    for (let bytes = 0; bytes <= most; bytes += byteStep) {
      label(bytesText(bytes).replace(/\.?0* /, (end) => (end[0] === "." ? " " : end)), MARGIN.left - 6, yAt(bytes) + 4, "right");
      pen.globalAlpha = 0.12;
      pen.fillRect(MARGIN.left, Math.round(yAt(bytes)), this.width, 1);
    }
    const least = Math.max(1, ((this.to - this.from) * 80) / this.width);
    const unit = !data.has_clock ? 1 : least > 18e8 ? 36e8 : least > 3e7 ? 6e7 : 1;
    const power = unit * 10 ** Math.max(0, Math.floor(Math.log10(least / unit)));
    const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => it >= least);
    for (let time = Math.ceil(this.from / step) * step; this.xAt(time) < MARGIN.left + this.width - 20; time += step) {
      label(timeText(time, step), this.xAt(time), yAt(0) + 16, "center");
    }
    pen.globalAlpha = 1;
  }

  drawRss(pen, samples, yAt) {
    pen.save();
    pen.beginPath();
    pen.rect(MARGIN.left, MARGIN.top - 1, this.width, this.canvas.clientHeight);
    pen.clip();
    pen.beginPath();
    samples.forEach(([time, bytes]) => pen.lineTo(this.xAt(time), yAt(bytes)));
    if (samples.length) pen.lineTo(this.xAt(Math.max(samples.at(-1)[0], this.view.end)), yAt(samples.at(-1)[1]));
    pen.globalAlpha = 0.55;
    pen.setLineDash([4, 3]);
    pen.stroke();
    pen.restore();
  }

  /** Only as many as can be told apart. */
  drawSteps(pen, bottom) {
    let last = MARGIN.left - STEP_GAP;
    pen.globalAlpha = 0.6;
    for (const x of this.view.steps.map(([time]) => this.xAt(time))) {
      if (x < last + STEP_GAP || x > MARGIN.left + this.width) continue;
      pen.fillRect(Math.round(x), bottom - 6, 1, 10);
      last = x;
    }
    pen.globalAlpha = 1;
  }

  drawMarker(pen, bottom) {
    const x = this.xAt(this.marker), isOnRight = x > MARGIN.left + this.width - 110;
    if (this.marker >= this.from && this.marker <= this.to && this.moment in this.view.totals) {
      pen.fillRect(Math.round(x), 3, 1, bottom - 3);
      pen.textAlign = isOnRight ? "right" : "left";
      const text = `${this.moment === this.view.peak ? "peak " : ""}${bytesText(this.view.totals[this.moment])}`;
      pen.fillText(text, x + (isOnRight ? -5 : 6), 13);
    }
    if (this.drag) {
      pen.globalAlpha = 0.15;
      pen.fillRect(this.drag[0], MARGIN.top, this.drag[1] - this.drag[0], bottom - MARGIN.top);
    }
  }
}
