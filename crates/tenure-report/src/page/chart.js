// Memory over time, on a canvas.

const MARGIN = { left: 62, right: 8, top: 20, bottom: 22 };
/** A pointer that moves further than this many pixels drags. */
const DRAG = 6;

class Chart {
  /** `onSelect` gets a moment that the user picks, and `onZoom` whether all of the time is shown. */
  constructor(canvas, onSelect, onZoom) {
    Object.assign(this, { canvas, onSelect, onZoom, drag: null });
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
      else onSelect(Math.max(0, this.momentNear(to)), this.timeAt(to));
    };
    canvas.onpointercancel = () => {
      this.drag = null;
      this.draw();
    };
    canvas.ondblclick = () => this.zoom(0, Infinity);
    canvas.onkeydown = (event) => {
      const next = this.moment + { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (next in this.view.times) onSelect(next);
    };
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  /** The time before the first block, such as the imports', is left out until the user zooms out. */
  show(view, isWholeJob) {
    Object.assign(this, { view, layers: view.layers });
    const least = view.totals[view.peak] / 200;
    const first = view.times[view.totals.findIndex((bytes) => bytes > least)] ?? 0;
    const last = isWholeJob ? data.duration : view.times.at(-1) ?? 0;
    this.zoom(first - (last - first) / 50, last + (last - first) / 50);
  }

  /** A moment lasts until the next. `time` is where in it the marker goes. */
  mark(moment, time) {
    const { times } = this.view, start = times[moment] ?? 0;
    Object.assign(this, { moment, marker: time > start && !(time >= times[moment + 1]) ? time : start });
    const span = this.to - this.from;
    if (this.marker < this.from || this.marker > this.to) this.zoom(this.marker - span / 2, this.marker + span / 2);
    else this.draw();
  }

  zoom(from, to) {
    const end = Math.max(data.duration * 1.01, 10), span = Math.min(end, Math.max(to - from, 10));
    this.from = Math.max(0, Math.min(from, end - span));
    this.to = this.from + span;
    this.onZoom(span === end);
    this.draw();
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
    const most = Math.max(1024, ...moments.map((moment) => view.totals[moment] ?? 0), ...rss.map((it) => it[1]));
    const yAt = (bytes) => bottom - (bytes / most) * (bottom - MARGIN.top);
    const ink = getComputedStyle(canvas).color;

    this.drawAxes(pen, ink, most, yAt);
    const tops = this.layers.map(() => []);
    moments.forEach((moment) => this.layers.reduce((sum, { sums }, layer) => {
      tops[layer].push(yAt(sum + (sums[moment] ?? 0)));
      return sum + (sums[moment] ?? 0);
    }, 0));
    for (let layer = tops.length - 1; layer >= 0; layer--) {
      pen.fillStyle = this.layers[layer].colour;
      tops[layer].forEach((top, at) => pen.fillRect(xs[at], top, 1 / ratio, bottom - top));
    }
    pen.strokeStyle = pen.fillStyle = ink;
    this.drawRss(pen, rss, yAt);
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
    pen.rect(MARGIN.left, 0, this.width, this.canvas.clientHeight);
    pen.clip();
    pen.beginPath();
    samples.forEach(([time, bytes]) => pen.lineTo(this.xAt(time), yAt(bytes)));
    if (samples.length) pen.lineTo(this.xAt(Math.max(samples.at(-1)[0], this.view.times.at(-1))), yAt(samples.at(-1)[1]));
    pen.globalAlpha = 0.55;
    pen.setLineDash([4, 3]);
    pen.stroke();
    pen.restore();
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
