// The compared jobs' charts.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { empty, tint } from "./parts.js";
import { nameOf } from "./words.js";

const LEAST_WIDTH = 290;
const GAP = 20;
const MOST_CHARTS = 24;
const FIGURES = [
  ["rows_per_second", "rows per second", "step"],
  ["learning_rate", "learning rate", "step"],
  ["epoch_loss_scale", "loss scale", "epoch"],
];

/** Gives a reader for each chart. */
export function showCurves(entries) {
  const room = byId("charts").clientWidth;
  const wanted = groups(entries).slice(0, MOST_CHARTS);
  const most = Math.max(Math.floor((room + GAP) / (LEAST_WIDTH + GAP)), 1);
  const columns = Math.ceil(wanted.length / Math.ceil(wanted.length / most)) || 1;
  const width = Math.floor((room + GAP) / columns - GAP);
  const charts = wanted.map(({ title, unit, lines }) => new Chart(title, unit, lines, width, byId("log-scale").checked));
  byId("charts").style.setProperty("--columns", columns);
  const nothing = entries.length ? "No figures have been reported yet." : "Pick jobs below to overlay their curves.";
  show(byId("charts"), charts.length ? charts.map((chart) => chart.draw()) : empty(nothing));
  show(byId("legend"), entries.map(chip));
  byId("clear").hidden = !entries.length;
  return charts.map((chart) => [chart.key, chart]);
}

function chip({ job, colour, isWhole }) {
  const title = `Take ${job.id} off the charts`;
  return html(
    "button",
    { class: "chip", "data-toggle": job.id, "data-key": job.id, style: tint(colour), title },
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
