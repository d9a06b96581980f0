// One line chart, as SVG. A line is {label, colour, isDashed, points}, and a point is [x, y or null].

import { html, svg } from "./dom.js";
import { figure, whole } from "./words.js";

const HEIGHT = 168;
const MARGIN = { left: 52, right: 12, top: 8, bottom: 20 };

export class Chart {
  constructor(title, unit, lines, width, wantsLog) {
    Object.assign(this, { title, unit, lines, width });
    const points = lines.flatMap((line) => line.points);
    this.stops = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
    const values = points.map(([, y]) => y).filter((y) => y !== null);
    this.isLog = wantsLog && values.some((y) => y > 0);
    const heights = values.map((y) => this.#height(y)).filter(Number.isFinite);
    this.x = scale([0, ...points.map(([x]) => x)], MARGIN.left, width - MARGIN.right, { least: 1 });
    this.y = scale(heights, HEIGHT - MARGIN.bottom, MARGIN.top, { least: this.isLog ? 1 : 0, isRounded: true });
  }

  get key() {
    return `${this.unit} ${this.title}`;
  }

  draw() {
    const { x, y, width } = this;
    const hasBoth = this.lines.some((line) => line.isDashed) && this.lines.some((line) => !line.isDashed);
    const note = `by ${this.unit}${hasBoth ? "; training is dashed" : ""}`;
    return html(
      "figure",
      { "data-key": this.key, "data-reader": this.key, tabindex: 0, "aria-description": "The arrow keys read values." },
      html("figcaption", {}, html("b", {}, this.title), html("span", { class: "quiet" }, note)),
      svg(
        "svg",
        { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `${this.title} ${note}` },
        y.ticks.map((tick) => [
          svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y.at(tick), y2: y.at(tick) }),
          svg("text", { x: MARGIN.left - 7, y: y.at(tick) + 4, class: "y" }, figure(this.isLog ? 10 ** tick : tick)),
        ]),
        x.ticks.map((tick) => svg("text", { x: x.at(tick), y: HEIGHT - 3 }, figure(tick))),
        this.lines.map((line) => this.#path(line)),
      ),
    );
  }

  pixelOf(x) {
    return this.x.at(x);
  }

  /** What each line reads nearest to it. */
  readingsAt(stop) {
    const distance = ([x]) => Math.abs(x - stop);
    return this.lines.map((line) => {
      const [x, y] = line.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      return html(
        "p",
        { style: `--colour: ${line.colour}` },
        html("i", { class: "dot" }),
        html("span", { class: "name" }, line.label),
        html("b", {}, figure(y)),
        html("span", { class: "quiet" }, `${this.unit} ${whole(x)}`),
      );
    });
  }

  #height(y) {
    return this.isLog ? Math.log10(y) : y;
  }

  #path({ points, colour, isDashed }) {
    let d = "";
    let isDown = false;
    for (const [x, y] of points) {
      const isDrawn = y !== null && Number.isFinite(this.#height(y));
      // "h0" makes a dot of a point that has no neighbour.
      if (isDrawn) d += `${isDown ? "L" : "M"}${this.x.at(x)} ${this.y.at(this.#height(y))}${isDown ? "" : "h0"}`;
      isDown = isDrawn;
    }
    const kind = points.length === 1 ? "lone" : isDashed ? "dashed" : "";
    return svg("path", { d, class: kind, style: `stroke: ${colour}` });
  }
}

/** From values to pixels, with ticks at round numbers that are at `least` so far apart. */
function scale(values, from, to, { least, isRounded }) {
  let [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  if (high - low <= Math.abs(high) * 1e-3) {
    const spread = Math.abs(high) * 0.1 || 1;
    [low, high] = [low - spread, high + spread];
  }
  const rough = high / 4 - low / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8), least);
  if (isRounded) [low, high] = [Math.floor(low / gap + 1e-9) * gap, Math.ceil(high / gap - 1e-9) * gap];
  const first = Math.ceil(low / gap - 1e-9);
  const length = Math.min(Math.floor(high / gap + 1e-9) - first + 1, 12);
  return {
    ticks: Array.from({ length }, (_, at) => (first + at) * gap),
    at: (value) => Math.round((from + ((value - low) / (high - low)) * (to - from)) * 10) / 10,
  };
}
