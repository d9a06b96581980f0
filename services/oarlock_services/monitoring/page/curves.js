// The compared jobs: their charts, and where their steps' time goes.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { jobLink } from "./tables.js";
import { briefly, nameOf } from "./words.js";

const LEAST_WIDTH = 290;
const GAP = 20;
const MOST_CHARTS = 24;
const RECENT_POINTS = 10;
const FIGURES = [
  ["rows_per_second", "rows per second", "step"],
  ["learning_rate", "learning rate", "step"],
  ["epoch_loss_scale", "loss scale", "epoch"],
];
const PARTS = ["data", "compute", "custom_operators", "exchange", "update", "metrics"];

let charts = [];

export function showCurves(entries) {
  const room = byId("charts").clientWidth;
  const wanted = groups(entries).slice(0, MOST_CHARTS);
  const most = Math.max(Math.floor((room + GAP) / (LEAST_WIDTH + GAP)), 1);
  const columns = Math.ceil(wanted.length / Math.ceil(wanted.length / most)) || 1;
  const width = Math.floor((room + GAP) / columns - GAP);
  charts = wanted.map(({ title, unit, lines }) => new Chart(title, unit, lines, width, byId("log-scale").checked));
  byId("charts").style.setProperty("--columns", columns);
  const nothing = entries.length ? "No figures have been reported yet." : "Pick jobs below to overlay their curves.";
  show(byId("charts"), charts.length ? charts.map((chart, at) => chart.draw(at)) : html("p", { class: "empty" }, nothing));
  show(byId("legend"), entries.map(chip));
  showSteps(entries);
}

export function showTip(event) {
  const figure = event.target.closest("[data-chart]");
  const tip = byId("tip");
  tip.hidden = !figure;
  if (!figure) return;
  show(tip, charts[figure.dataset.chart].readingsAt(event.clientX - figure.getBoundingClientRect().left));
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

function chip({ job, colour, isWhole }) {
  return html(
    "button",
    { class: "chip", "data-toggle": job.id, style: `--colour: ${colour}`, title: `Take ${job.id} off the charts` },
    html("i", { class: "dot" }),
    html("span", { class: "name" }, nameOf(job)),
    html("span", { class: "quiet" }, isWhole === false ? "loading" : "×"),
  );
}

function groups(entries) {
  const found = new Map();
  const add = (title, unit, { job, colour }, points, role = "") => {
    const key = `${unit} ${title}`;
    if (!found.has(key)) found.set(key, { title, unit, lines: [] });
    found.get(key).lines.push({ label: `${nameOf(job)} ${role}`, colour, points, isDashed: role === "training" });
  };
  for (const entry of entries) {
    for (const [name, points] of Object.entries(entry.curves)) {
      const [, kind, metric] = name.match(/^(\w+)\/(.*)$/s) ?? [];
      if (kind === "train") add(metric, "step", entry, points);
      if (kind === "epoch_validation") add(metric, "epoch", entry, points, "validation");
      // Alone, it would only repeat the curve by step.
      const isNew = `epoch_validation/${metric}` in entry.curves || !(`train/${metric}` in entry.curves);
      if (kind === "epoch_train" && isNew) add(metric, "epoch", entry, points, "training");
    }
  }
  for (const [name, title, unit] of FIGURES) {
    for (const entry of entries) if (entry.curves[name]) add(title, unit, entry, entry.curves[name]);
  }
  return [...found.values()];
}

function showSteps(entries) {
  const timed = entries.filter((entry) => entry.curves["step_seconds/compute"]);
  const keys = PARTS.map((part) => html("span", { class: part }, html("i", { class: "dot" }), spaced(part)));
  byId("steps").hidden = !timed.length;
  show(
    byId("step-bars"),
    html("div", { class: "heading" }, html("h2", {}, "Where a step's time goes"), html("div", { class: "keys" }, keys)),
    timed.map(stepBar),
  );
}

function stepBar({ job, curves, colour }) {
  const seconds = PARTS.map((part) => recentMedian(curves[`step_seconds/${part}`] ?? []));
  const total = seconds.reduce((sum, each) => sum + each);
  const pieces = PARTS.map((part, at) => {
    const share = seconds[at] / total;
    const title = `${spaced(part)}: ${briefly(seconds[at])}`;
    const label = html("span", {}, `${Math.round(share * 100)}%`);
    return share > 0 && html("div", { class: part, style: `flex-grow: ${share * 100}`, title }, label);
  });
  return html(
    "div",
    { class: "step", style: `--colour: ${colour}` },
    html("p", {}, html("i", { class: "dot" }), jobLink(job)),
    html("div", { class: "pieces" }, pieces),
    html("b", {}, briefly(total)),
  );
}

/** A mean would be swamped by the first step after each start, which plans and compiles. */
function recentMedian(points) {
  const recent = points.slice(-RECENT_POINTS).map(([, y]) => y);
  return recent.sort((a, b) => a - b)[Math.floor((recent.length - 1) / 2)] ?? 0;
}

const spaced = (part) => part.replace("_", " ");
