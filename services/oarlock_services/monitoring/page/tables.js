// The workers, the queue and the list of jobs.

import { byId, html, show } from "./dom.js";
import { counted, duration, figure, nameOf, position, whole, workersOf } from "./words.js";

const STATES = ["running", "starting", "queued", "succeeded", "failed", "cancelled"];
const MOST_TILES = 256;

export const jobLink = (job) => html("a", { href: `#${job.id}`, class: "name", title: nameOf(job) }, nameOf(job));

export const badge = (state) => html("span", { class: `badge ${state}` }, state);

const quiet = (text) => html("span", { class: "quiet" }, text);

const heading = (title, note) => html("div", { class: "heading" }, html("h2", {}, title), quiet(note));

const tint = (colour) => `--colour: ${colour ?? "var(--quiet)"}`;

export function showCounts(counts) {
  const present = STATES.filter((state) => counts[state]);
  show(byId("counts"), present.map((state) => html("span", {}, html("b", {}, whole(counts[state])), ` ${state}`)));
}

export function showWorkers({ device, workers, free_workers, running }, comparison) {
  const holders = running.flatMap((job) => Array(job.running_workers).fill(job)).concat(Array(free_workers).fill(null));
  const tiles = holders.slice(0, MOST_TILES).map((job) => {
    if (!job) return html("span", { class: "tile free", title: "free" });
    const style = tint(comparison.colourOf(job.id));
    return html("a", { class: "tile", href: `#${job.id}`, title: nameOf(job), tabindex: -1, style });
  });
  const rows = running.map((job) => {
    const speed = job.rows_per_second && `${figure(Math.round(job.rows_per_second * 10) / 10)} rows/s`;
    const facts = job.state === "running" ? [position(job), speed] : [job.state];
    return html(
      "li",
      { style: tint(comparison.colourOf(job.id)) },
      html("p", {}, html("i", { class: "dot" }), jobLink(job), quiet(counted(job.running_workers, "worker"))),
      quiet(facts.filter(Boolean).join(" · ")),
      progressBar(job),
    );
  });
  show(
    byId("workers"),
    heading("Workers", `${whole(workers - free_workers)} of ${counted(workers, `${device.toUpperCase()} worker`)} busy`),
    html("div", { class: "tiles" }, tiles),
    rows.length ? html("ul", {}, rows) : html("p", { class: "empty" }, "No job is running."),
  );
}

export function showQueue({ queue, waiting }) {
  const rows = queue.map((job, at) => {
    const needs = `${workersOf(job)} worker${job.workers === 1 ? "" : "s"}`;
    return html(
      "li",
      {},
      html("p", {}, html("span", { class: "place" }, whole(at + 1)), jobLink(job)),
      quiet(job.priority ? `priority ${job.priority} · ${needs}` : needs),
      html("p", { class: "reason quiet" }, job.detail),
    );
  });
  const note = waiting > queue.length ? `the first ${queue.length} of ${whole(waiting)}` : `${whole(waiting)} waiting`;
  show(
    byId("queue"),
    heading("Queue", note),
    rows.length ? html("ul", {}, rows) : html("p", { class: "empty" }, "No job is waiting."),
  );
}

export function showJobs(jobs, now, comparison) {
  if (!jobs.length) {
    const text = byId("search").value ? "No job matches." : "No jobs yet. Submit one, or try: oarlock submit train.py";
    return show(byId("jobs"), html("p", { class: "empty" }, text));
  }
  const columns = [
    ["Chart", "", (job) => picker(job, comparison.colourOf(job.id))],
    ["Job", "job", (job) => html("p", {}, jobLink(job), job.name && html("code", { class: "quiet roomy" }, job.id))],
    ["State", "", (job) => badge(job.state)],
    ["Progress", "roomy", (job) => [progressBar(job), quiet(position(job))]],
    ["Latest", "roomy latest", (job) => (job.state === "failed" ? html("span", { class: "bad" }, job.detail) : job.score)],
    ["Workers", "roomy number", workersOf],
    ["Time", "roomy number", (job) => job.started_at && duration((job.ended_at || now) - job.started_at)],
    ["Submitted", "number", (job) => `${duration(now - job.submitted_at)} ago`],
  ];
  const head = html("tr", {}, columns.map(([title, kind]) => html("th", { class: kind }, title)));
  const rows = jobs.map((job) => html("tr", {}, columns.map(([, kind, of]) => html("td", { class: kind }, of(job)))));
  show(byId("jobs"), html("table", {}, html("thead", {}, head), html("tbody", {}, rows)));
}

function picker(job, colour) {
  const state = { role: "checkbox", "aria-checked": Boolean(colour), "aria-label": `Chart ${nameOf(job)}` };
  return html("button", { class: "pick", "data-toggle": job.id, style: tint(colour), ...state });
}

function progressBar(job) {
  if (!job.steps) return null;
  return html("span", { class: "bar" }, html("span", { style: `width: ${(100 * job.step) / job.steps}%` }));
}
